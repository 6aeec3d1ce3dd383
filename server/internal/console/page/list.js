// The list of sandboxes. The server filters, sorts and pages it, as the address's query says.

import { Poller } from "./api.js";
import { $, KeyedList, element, setCurrent, setText } from "./dom.js";
import { bytes, percent, secondsSince, setClock, span, splitShared, visible } from "./format.js";
import { makePager } from "./pager.js";
import { linkTo, pageIndex } from "./route.js";
import { activityOf } from "./status.js";

/** @typedef {import("./types.js").Row} Row */

const typingPause = 150;

let quota = 0;
let selected = "";
let followed = "";
let typing = 0;
/** @type {string[]} */
let names = [];

const query = () => new URLSearchParams(location.search);
/** @type {() => HTMLAnchorElement[]} */
const links = () => [...$("rows").querySelectorAll("a")];
/** @type {HTMLButtonElement[]} */
const sorters = [...$("list").querySelectorAll("[data-sort]")];
/** @type {(row: Row) => string} */
const nameOf = (row) => visible(row.key || row.id);

const rows = new KeyedList($("rows"), (/** @type {Row} */ row) => row.id, makeRow, $("list-title"));
const showPaging = makePager($("pager"), (page) => ask({ page: page ? `${page + 1}` : "" }));
const poller = new Poller(
  2000,
  () => `console/sandboxes?${new URLSearchParams({ ...Object.fromEntries(query()), page: `${pageIndex(query().get("page"))}` })}`,
  render,
  (problem) => setOffline(problem.code === "invalid" ? problem.message : `${problem.message} What you see may be out of date. Trying again…`),
);

/** @param {number} [tenantQuota] */
export function startList(tenantQuota = 0) {
  quota = tenantQuota;
  followAddress();
  addEventListener("popstate", () => followed !== location.search && followAddress());
}

function followAddress() {
  $("filter").value = query().get("filter") ?? "";
  followQuery();
}

export const refreshList = () => poller.hurry();

/** @param {string} id */
export function markSelected(id) {
  selected = id;
  for (const link of links()) setCurrent(link, link.dataset.id === id);
  placeTabStop();
}

/**
 * Changes the query, which goes back to the first page unless another is named.
 * @param {Record<string, string>} changes
 */
function ask(changes) {
  const wanted = Object.entries({ ...Object.fromEntries(query()), filter: $("filter").value, page: "", ...changes });
  const address = new URL(location.href);
  address.search = `${new URLSearchParams(wanted.filter(([, value]) => value))}`;
  history.replaceState(null, "", address);
  $("list-scroll").scrollTop = 0;
  followQuery();
}

function followQuery() {
  followed = location.search;
  poller.start();
  $("only-running").ariaPressed = `${query().has("running")}`;
  for (const sorter of sorters) {
    /** @type {HTMLElement} */ (sorter.parentElement).ariaSort = sorter.dataset.sort === (query().get("sort") ?? "") ? "descending" : null;
  }
}

/** The rows are one stop for Tab, and the arrow keys move among them. */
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

/** @param {import("./types.js").Clock & import("./pager.js").Paging & {total: number, sandboxes: Row[], history: boolean}} list */
function render(list) {
  setOffline("");
  setClock(list);
  names = list.sandboxes.map(nameOf);
  rows.update(list.sandboxes);
  markSelected(selected);
  $("only-running").hidden = !list.history && !query().has("running");
  $("list").hidden = list.matched === 0;
  setText($("count"), list.total.toLocaleString("en") + (quota ? ` of ${quota.toLocaleString("en")}` : ""));
  const empty = list.total ? "No sandbox matches." : "No sandboxes yet. They appear here as clients make them.";
  setText($("list-empty"), list.matched ? "" : empty);
  showPaging(list);
}

/** @param {Row} first */
function makeRow(first) {
  const name = nameOf(first);
  const dot = element("span", { role: "img" });
  const [shared, own] = [element("span", { className: "shared" }), element("span")];
  const link = element("a", { href: linkTo(first.id), title: name, ariaLabel: name }, dot, element("bdi", {}, shared, own));
  link.dataset.id = first.id;
  const figures = [element("td"), element("td"), element("td"), element("td")];
  for (const figure of figures) figure.onclick = () => link.click();
  /** @param {Row} row */
  const update = (row) => {
    const { label, tone } = activityOf(row);
    Object.assign(dot, { className: `dot ${tone}`, title: label });
    link.ariaDescription = label;
    splitShared(name, names).forEach((part, i) => setText([shared, own][i], part));
    const memory = row.paused ? "paused" : bytes(row.usage.memory_bytes);
    [span(secondsSince(row.created)), span(-secondsSince(row.expires)), memory, percent(row.usage.cpu_share)].forEach((text, i) => setText(figures[i], text));
  };
  return { node: element("tr", {}, element("td", {}, link), ...figures), update };
}

for (const sorter of sorters) sorter.addEventListener("click", () => ask({ sort: sorter.dataset.sort ?? "" }));
$("filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => ask({}), typingPause);
});
$("only-running").addEventListener("click", () => ask({ running: query().has("running") ? "" : "1" }));
$("rows").addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
  const all = links();
  const at = all.findIndex((link) => link === event.target);
  const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: all.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  all[to]?.focus();
  placeTabStop();
});
