// Snapshots: those of one sandbox, or all of the tenant's.

import { Poller, post, request } from "./api.js";
import { confirmed } from "./dialogs.js";
import { $, KeyedList, element, setText, show } from "./dom.js";
import { bytes, listed, secondsSince, span, visible } from "./format.js";
import { refreshList } from "./list.js";
import { Notice, attempt } from "./notices.js";
import { makePager } from "./pager.js";
import { leadOn } from "./route.js";

/** @typedef {import("./types.js").Snapshot} Snapshot */

const pageSize = 25;

let [sandbox, key, page] = ["", "", 0];
/** @type {Snapshot[] | undefined} Newest first. */
let all;

/** @type {(snapshot: Snapshot) => string} */
const nameOf = ({ name, id }) => visible(name || id);

const rows = new KeyedList($("snapshot-rows"), (/** @type {Snapshot} */ snapshot) => snapshot.id, makeRow, $("title"));
const showPaging = makePager($("snapshot-pager"), (wanted) => {
  page = wanted;
  render();
});
const poller = new Poller(5000, () => "v1/snapshots", (answer) => {
  all = answer.snapshots.reverse();
  render();
}, (problem) => setText($("snapshots-note"), problem.message));

/** @param {string} id "" stands for the whole tenant */
export function showSnapshots(id) {
  if (id !== sandbox) $("snapshot-name").value = "";
  [sandbox, page, all] = [id, 0, undefined];
  show($("snapshot-form"), id !== "");
  $("snapshots-title").hidden = id !== "";
  render();
  poller.start();
}

export const hideSnapshots = () => poller.stop();

/**
 * A key's earlier sandboxes are the same conversation, so their snapshots are listed too.
 * @param {string} [next]
 */
export function setSnapshotKey(next = "") {
  if (next === key) return;
  key = next;
  render();
}

function render() {
  const matching = (all ?? []).filter((snapshot) => !sandbox || snapshot.sandbox === sandbox || snapshot.key === key);
  page = Math.max(0, Math.min(page, Math.ceil(matching.length / pageSize) - 1));
  rows.update(matching.slice(page * pageSize, (page + 1) * pageSize));
  showPaging({ matched: matching.length, page, page_size: pageSize });
  setText($("snapshots-note"), !all ? "Loading…" : matching.length ? "" : "No snapshots yet. One holds a sandbox’s variables, files and packages.");
}

/** @param {Snapshot} snapshot */
function makeRow(snapshot) {
  const [name, about] = [nameOf(snapshot), element("p", { className: "quiet" })];
  /** @type {(label: string, className: string, act: (snapshot: Snapshot) => void) => HTMLElement} */
  const button = (label, className, act) => element("button", { className, ariaLabel: `${label}: ${name}`, onclick: () => act(snapshot) }, label);
  const text = element("div", {}, element("b", {}, name), about);
  if (snapshot.missing?.length) text.append(element("p", { className: "lacks" }, `Does not hold ${listed(snapshot.missing, 10)}`));
  const buttons = [...(sandbox ? [button("Roll back", "", rollBack)] : []), button("Fork", "", fork), button("Delete", "danger", remove)];
  const update = () => setText(about, [
    !sandbox && `of ${visible(snapshot.key || snapshot.sandbox)}`, `${span(secondsSince(snapshot.created))} ago`, bytes(snapshot.size_bytes),
  ].filter(Boolean).join(" · "));
  return { node: element("li", {}, text, element("div", { className: "bar" }, ...buttons)), update };
}

/** @param {Snapshot} snapshot */
async function rollBack(snapshot) {
  const [id, name] = [sandbox, nameOf(snapshot)];
  if (!(await confirmed(`Roll back to ${name}?`, "Running code stops, and the variables and files are replaced by the snapshot’s.", "Roll back"))) return;
  await attempt(id, "roll back", async (notice) => {
    notice.working(`Rolling back to ${name}…`);
    await post(`v1/sandboxes/${id}/rollback`, { snapshot: snapshot.id });
    notice.done(`Rolled back to ${name}.`);
  });
}

/** @param {Snapshot} snapshot */
function fork(snapshot) {
  const [from, name] = [sandbox, nameOf(snapshot)];
  return attempt(from, `fork ${name}`, async (notice) => {
    notice.working(`Making a sandbox from ${name}…`);
    const { id } = await post("v1/sandboxes", { snapshot: snapshot.id });
    notice.clear();
    new Notice(id).done(`This is a new sandbox, made from ${name}.`);
    leadOn(from, id);
    refreshList();
  });
}

/** @param {Snapshot} snapshot */
async function remove(snapshot) {
  const [id, name] = [sandbox, nameOf(snapshot)];
  if (!(await confirmed(`Delete ${name}?`, "Sandboxes that were made from it go on. This cannot be undone.", "Delete snapshot"))) return;
  await attempt(id, `delete ${name}`, () => request("DELETE", `v1/snapshots/${snapshot.id}`));
  poller.hurry();
}

$("snapshot-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  const [id, name] = [sandbox, $("snapshot-name").value];
  attempt(id, "take a snapshot", async (notice) => {
    notice.working("Taking a snapshot, once no code is running…");
    notice.done(`Took the snapshot ${nameOf(await post(`v1/sandboxes/${id}/snapshots`, { name: name.trim() }))}.`);
    if ($("snapshot-name").value === name) $("snapshot-name").value = "";
    poller.hurry();
  });
});
