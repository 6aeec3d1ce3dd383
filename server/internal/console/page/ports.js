// Preview links, which lead to a server in a sandbox. A guest's page has an origin of its own, and opens in another tab.

import { Poller, post, request } from "./api.js";
import { confirmed } from "./dialogs.js";
import { $, KeyedList, element, setText } from "./dom.js";
import { secondsSince, span, visible } from "./format.js";
import { attempt } from "./notices.js";

/** @typedef {import("./types.js").Preview} Preview */

let sandbox = "";

const rows = new KeyedList($("port-rows"), (/** @type {Preview} */ preview) => preview.id, makeRow, $("title"));
const poller = new Poller(3000, () => `v1/sandboxes/${sandbox}/previews`, ({ previews }) => render(previews.reverse()), (problem) => {
  if (problem.status) render([], problem.message);
});

/** @param {string} id */
export function showPorts(id) {
  if (id !== sandbox) $("port-form").reset();
  sandbox = id;
  render([], "Loading…");
  poller.start();
}

export const hidePorts = () => poller.stop();

/**
 * @param {Preview[]} previews
 * @param {string} [empty]
 */
function render(previews, empty = "No links yet. Whoever has one can reach that port, with no token.") {
  rows.update(previews);
  setText($("ports-note"), previews.length ? "" : empty);
}

/** @param {Preview} preview */
function makeRow(preview) {
  const { port, url, command, expires } = preview;
  const about = element("p", { className: "quiet" });
  const link = element("a", { href: /^https?:/.test(url) ? url : "", target: "_blank", rel: "noopener noreferrer" }, url);
  const revoke = element("button", { className: "danger", ariaLabel: `Revoke the link to port ${port}`, onclick: () => remove(preview) }, "Revoke");
  const update = () => setText(about, [`Port ${port}`, `${span(-secondsSince(expires))} left`, command && visible(command)].filter(Boolean).join(" · "));
  return { node: element("li", {}, element("div", {}, link, about), revoke), update };
}

/** @param {Preview} preview */
async function remove({ id, port }) {
  const owner = sandbox;
  if (!(await confirmed(`Revoke the link to port ${port}?`, "It stops working at once, for everyone who has it.", "Revoke link"))) return;
  await attempt(owner, "revoke the link", () => request("DELETE", `v1/sandboxes/${owner}/previews/${id}`));
  poller.hurry();
}

$("port-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  const id = sandbox;
  attempt(id, "make a link", async () => {
    await post(`v1/sandboxes/${id}/previews`, { port: $("port").valueAsNumber, command: $("port-command").value });
    if (id === sandbox) $("port-form").reset();
    poller.hurry();
  });
});
