// The list of sandboxes. The server filters and pages it, and measures only the page.

import { Poller } from "./api.js";
import { $, KeyedList, element, setCurrent, setText } from "./dom.js";
import { bytes, percent, secondsSince, setClock, span, visible } from "./format.js";
import { linkTo } from "./route.js";
import { statusOf } from "./status.js";

/** @typedef {import("./types.js").Row} Row */

const typingPause = 150;

let [page, pages, quota] = [0, 1, 0];
let selected = "";
let typing = 0;

const onlyRunning = () => $("only-running").ariaPressed === "true";
/** @type {() => HTMLAnchorElement[]} */
const links = () => [...$("rows").querySelectorAll("a")];

const rows = new KeyedList($("rows"), (/** @type {Row} */ row) => row.id, makeRow, $("list-title"));
const poller = new Poller(
  2000,
  () => `console/sandboxes?${new URLSearchParams({ filter: $("filter").value, running: onlyRunning() ? "1" : "", page: `${page}` })}`,
  render,
  (problem) => setOffline(`${problem.message} What you see may be out of date. Trying again…`),
);

/** @param {number} [tenantQuota] */
export function startList(tenantQuota = 0) {
  quota = tenantQuota;
  poller.start();
}

export const refreshList = () => poller.hurry();

/** @param {string} id */
export function markSelected(id) {
  selected = id;
  for (const link of links()) setCurrent(link, link.dataset.id === id);
  placeTabStop();
}

/** The whole list is one stop for Tab, and the arrow keys move within it. */
function placeTabStop() {
  const all = links();
  const stop = all.find((link) => link === document.activeElement) ?? all.find((link) => link.dataset.id === selected) ?? all[0];
  for (const link of all) link.tabIndex = link === stop ? 0 : -1;
}

/** @param {string} text */
function setOffline(text) {
  setText($("offline"), text);
  $("app").classList.toggle("offline", text !== "");
}

/** @param {{now: string, total: number, matched: number, page: number, page_size: number, sandboxes: Row[], history: boolean}} list */
function render(list) {
  setOffline("");
  setClock(list.now);
  page = list.page;
  pages = Math.max(1, Math.ceil(list.matched / list.page_size));
  rows.update(list.sandboxes);
  markSelected(selected);
  $("only-running").hidden = !list.history;
  $("list").hidden = list.matched === 0;
  setText($("count"), list.total.toLocaleString("en") + (quota ? ` of ${quota.toLocaleString("en")}` : ""));
  const empty = list.total ? "No sandbox matches." : "No sandboxes yet. They appear here as clients make them.";
  setText($("list-empty"), list.matched ? "" : empty);

  if (pages === 1 && $("pager").contains(document.activeElement)) $("list-title").focus();
  $("pager").hidden = pages === 1;
  const first = page * list.page_size;
  setText($("range"), `${first + 1}–${first + list.sandboxes.length} of ${list.matched.toLocaleString("en")}`);
  $("newer").ariaDisabled = `${page === 0}`;
  $("older").ariaDisabled = `${page === pages - 1}`;
}

/** @param {Row} first */
function makeRow({ id, key }) {
  const name = visible(key || id);
  const dot = element("span", { role: "img" });
  const link = element("a", { href: linkTo(id), title: name }, dot, element("bdi", {}, name));
  link.dataset.id = id;
  const figures = [element("td"), element("td"), element("td"), element("td")];
  for (const figure of figures) figure.onclick = () => link.click();
  /** @param {Row} row */
  const update = (row) => {
    const { label, tone } = statusOf(row.running ? "running" : row.last_status);
    Object.assign(dot, { className: `dot ${tone}`, title: label });
    const texts = [span(secondsSince(row.created)), span(-secondsSince(row.expires)), bytes(row.usage.memory_bytes), percent(row.usage.cpu_share)];
    texts.forEach((text, i) => setText(figures[i], text));
  };
  return { node: element("tr", {}, element("td", {}, link), ...figures), update };
}

/** @param {number} wanted */
function turnTo(wanted) {
  if (wanted < 0 || wanted >= pages) return;
  page = wanted;
  $("list-scroll").scrollTop = 0;
  poller.hurry();
}

$("newer").addEventListener("click", () => turnTo(page - 1));
$("older").addEventListener("click", () => turnTo(page + 1));
$("filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => turnTo(0), typingPause);
});
$("only-running").addEventListener("click", () => {
  $("only-running").ariaPressed = `${!onlyRunning()}`;
  turnTo(0);
});
$("rows").addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
  const all = links();
  const at = all.findIndex((link) => link === event.target);
  const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: all.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  all[to]?.focus();
  placeTabStop();
});
