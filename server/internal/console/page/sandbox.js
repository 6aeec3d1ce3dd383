// The page of one sandbox, or of the one that is about to be made.

import { Poller, get, problemOf, request } from "./api.js";
import { aimComposer } from "./composer.js";
import { showDetails } from "./details.js";
import { $, element, setCurrent, setText, show } from "./dom.js";
import { hideFiles, showFiles } from "./files.js";
import { bytes, duration, percent, secondsSince, setClock, span, visible } from "./format.js";
import { refreshList } from "./list.js";
import { complain, confirmed, tell } from "./notices.js";
import { linkTo } from "./route.js";
import { endTimeline, mergeHistory, openTimeline } from "./timeline.js";

/** @typedef {import("./types.js").Sandbox} Sandbox */
/** @typedef {import("./types.js").Runtime} Runtime */

/** @type {import("./route.js").Route | undefined} */
let route;
let revision = 0;
let ended = false;
/** @type {Runtime} */
let runtime = {};

const poller = new Poller(1000, () => `console/sandboxes/${route?.id}?after=${revision}`, render, (problem) => {
  if (problem.ended) end(problem.code === "not_found" ? "It was closed, or it is not this tenant’s." : problem.message);
  else if (problem.status) setState("notice warn", "This page is out of date. ", problem.message);
});

/** @param {import("./route.js").Route} next */
export function showPage(next) {
  const moved = next.id !== route?.id;
  route = next;
  if (moved) open(next.id);
  if (next.id && (moved || next.tab === "details")) inspect(next.id);
  tell("");
  arrange();
}

/**
 * Asks for what seldom changes. A failure shows in the next poll.
 * @param {string} id
 */
async function inspect(id) {
  const found = await get(`v1/sandboxes/${id}/runtime`).catch(() => null);
  if (!found || id !== route?.id) return;
  runtime = found;
  poller.hurry();
}

/** @param {string} id */
function open(id) {
  [revision, ended, runtime] = [0, false, {}];
  setTitle(id || "Try a cell", id ? "\u00a0" : "It runs in a new sandbox, which stays until its TTL runs out.");
  setText($("state"), "");
  for (const figure of $("figures").querySelectorAll("dd")) figure.textContent = "–";
  showDetails();
  openTimeline(id);
  aimComposer(id);
  $("main").scrollTop = 0;
  if (id) poller.start();
  else poller.stop();
}

function arrange() {
  if (!route) return;
  const live = route.id !== "" && !ended;
  const tab = live ? route.tab : "cells";
  for (const part of ["kill", "figures", "tabs"]) show($(part), live);
  show($("composer"), !ended);
  for (const link of $("tabs").children) {
    link.href = linkTo(route.id, link.dataset.tab);
    setCurrent(link, link.dataset.tab === tab);
    show($(link.dataset.tab), link.dataset.tab === tab);
  }
  if (tab === "files") showFiles(route.id, route.folder);
  else hideFiles();
}

/**
 * @param {string} title
 * @param {string} subtitle
 */
function setTitle(title, subtitle) {
  setText($("title"), title);
  setText($("subtitle"), subtitle);
  document.title = route?.id ? `${title} · Cellar` : "Cellar";
}

/** @param {{now: string, sandbox: Sandbox, usage: import("./types.js").Usage, history?: import("./timeline.js").Changes}} answer */
function render({ now, sandbox, usage, history }) {
  setClock(now);
  setText($("state"), "");
  const about = [sandbox.key && sandbox.id, sandbox.environment, runtime.python && `Python ${runtime.python}`];
  setTitle(visible(sandbox.key || sandbox.id), visible(about.filter(Boolean).join(" · ")) || "\u00a0");
  setFigure("age", span(secondsSince(sandbox.created), 2));
  setFigure("ttl", span(-secondsSince(sandbox.expires), 2));
  setFigure("memory", bytes(usage.memory_bytes), `of ${bytes(sandbox.limits.memory_bytes)}`);
  setFigure("cpu", percent(usage.cpu_share), usage.cpu_seconds ? `${duration(usage.cpu_seconds * 1000)} in all` : "");
  setFigure("disk", bytes(usage.disk_bytes), `of ${bytes(sandbox.limits.disk_bytes)}`);
  showDetails(sandbox, runtime);
  const complete = mergeHistory(history);
  revision = history && complete ? history.revision : 0;
}

/**
 * @param {string} id
 * @param {string} value
 * @param {string} [note]
 */
function setFigure(id, value, note = "") {
  if ($(id).textContent !== `${value} ${note}`) $(id).replaceChildren(`${value} `, element("small", {}, note));
}

/**
 * @param {string} className
 * @param {string} news
 * @param {string} reason
 */
function setState(className, news, reason) {
  $("state").className = className;
  if ($("state").textContent !== news + reason) $("state").replaceChildren(element("b", {}, news), reason);
}

/** @param {string} reason */
function end(reason) {
  ended = true;
  poller.stop();
  setState("notice", "This sandbox has ended. ", reason);
  tell("");
  endTimeline();
  arrange();
  refreshList();
}

$("kill").addEventListener("click", async () => {
  const id = route?.id;
  if (!(await confirmed(`Kill ${$("title").textContent}?`, "Its running code stops, and its variables and files are destroyed. This cannot be undone.", "Kill sandbox"))) return;
  try {
    await request("DELETE", `v1/sandboxes/${id}`);
  } catch (error) {
    if (!problemOf(error).ended) complain("Could not kill it.", error);
    return;
  }
  if (id === route?.id) end("You killed it.");
});
