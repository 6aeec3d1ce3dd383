// The page beside the list: of one sandbox, of the one that is about to be made, or of the tenant's usage.

import { Poller, get } from "./api.js";
import { aimComposer, endComposer } from "./composer.js";
import { controlEvents, showPaused } from "./controls.js";
import { showDetails } from "./details.js";
import { $, element, setCurrent, setText, show } from "./dom.js";
import { hideFiles, showFiles } from "./files.js";
import { bytes, duration, percent, restartedSince, secondsSince, setClock, span, visible } from "./format.js";
import { refreshList } from "./list.js";
import { hidePorts, showPorts } from "./ports.js";
import { linkTo } from "./route.js";
import { hideSnapshots, setSnapshotKey, showSnapshots } from "./snapshots.js";
import { recall, remember } from "./store.js";
import { hideTerminal, showTerminal } from "./terminal.js";
import { endTimeline, mergeHistory, openTimeline } from "./timeline.js";

/** @typedef {import("./route.js").Route} Route */

/** @type {Route | undefined} */
let route;
let revision = 0;
let ended = false;
/** @type {import("./types.js").Runtime | undefined} */
let runtime;
/** @type {string[]} */
let features = [];

const poller = new Poller(1000, () => `console/sandboxes/${route?.id}?after=${revision}`, render, (problem) => {
  if (problem.code === "not_found") explainAbsence(route?.id);
  else if (problem.ended) end(problem.message);
  else if (problem.status) setState("notice warn", "This page is out of date. ", problem.message);
});

/** Asks for kernels and packages: once for the subtitle, and for as long as they are in view. A failure shows in the other poll. */
const inspector = new Poller(2000, () => `v1/sandboxes/${route?.id}/runtime`, (found) => {
  if (JSON.stringify(found) !== JSON.stringify(runtime)) poller.hurry();
  runtime = found;
  if (route?.tab !== "details") inspector.stop();
}, () => {});

/** @type {Record<string, {needs?: string, enter?: (route: Route) => void, leave?: () => void}>} Each has a section with its name as the id. */
const panels = {
  cells: {},
  files: { needs: "files", enter: showFiles, leave: hideFiles },
  terminal: { needs: "terminals", enter: ({ id }) => showTerminal(id), leave: hideTerminal },
  ports: { needs: "ports", enter: ({ id }) => showPorts(id), leave: hidePorts },
  usage: {},
  snapshots: { needs: "snapshots", enter: ({ id }) => showSnapshots(id), leave: hideSnapshots },
  details: { enter: () => inspector.start() },
};

/** @type {(panel: string) => boolean} */
const offered = (panel) => [undefined, ...features].includes(panels[panel].needs);

/** @param {import("./types.js").Info} info */
export function configurePage({ backend }) {
  features = backend.features;
  for (const link of $("tabs").children) link.hidden = !offered(link.dataset.tab);
  for (const id of ["pause", "fork"]) $(id).hidden = !offered("snapshots");
}

/** @param {Route} next */
export function showPage(next) {
  const moved = next.id !== route?.id;
  route = next;
  if (moved) open(next.id);
  if (next.tab === "usage") setTitle("Usage", "What this tenant holds now, against its share of the server.");
  else if (!next.id) setTitle("Try a cell", "It runs in a new sandbox, which stays until its TTL runs out.");
  arrange();
}

/** @param {string} id */
function open(id) {
  [revision, ended, runtime] = [0, false, undefined];
  setTitle(id, "\u00a0");
  setText($("state"), "");
  for (const figure of $("figures").querySelectorAll("dd")) figure.textContent = "–";
  showPaused(false);
  setSnapshotKey();
  showDetails();
  openTimeline(id);
  aimComposer(id);
  $("main").scrollTop = 0;
  for (const each of [poller, inspector]) {
    if (id) each.start();
    else each.stop();
  }
}

function arrange() {
  if (!route) return;
  const tab = !ended && offered(route.tab) ? route.tab : "cells";
  for (const part of ["controls", "figures", "tabs"]) show($(part), route.id !== "" && !ended);
  for (const link of $("tabs").children) {
    link.href = linkTo(route.id, link.dataset.tab);
    setCurrent(link, link.dataset.tab === tab);
  }
  for (const [name, { enter, leave }] of Object.entries(panels)) {
    const shown = name === tab || (name === "snapshots" && tab === "usage" && offered(name));
    leave?.();
    show($(name), shown);
    if (shown) enter?.(route);
  }
}

/**
 * @param {string} title
 * @param {string} subtitle
 */
function setTitle(title, subtitle) {
  setText($("title"), title);
  $("title").classList.toggle("long", title.length > 48);
  setText($("subtitle"), subtitle);
  document.title = route?.id ? `${title} · Cellar` : "Cellar";
}

/** @param {import("./types.js").Clock & {sandbox: import("./types.js").Sandbox, usage: import("./types.js").Usage, history?: import("./timeline.js").Changes}} answer */
function render(answer) {
  const { sandbox, usage, history } = answer;
  const paused = sandbox.state === "paused";
  setClock(answer);
  remember("seen", { id: sandbox.id, at: answer.now });
  if (paused) setState("notice", "This sandbox is paused. ", "Its variables and files are saved, and its next use resumes it.");
  else setText($("state"), "");
  showPaused(paused);
  const about = [sandbox.key && sandbox.id, sandbox.environment, runtime?.python && `Python ${runtime.python}`];
  setTitle(visible(sandbox.key || sandbox.id), visible(about.filter(Boolean).join(" · ")) || "\u00a0");
  setFigure("age", span(secondsSince(sandbox.created), 2));
  setFigure("ttl", span(-secondsSince(sandbox.expires), 2));
  setFigure("memory", bytes(usage.memory_bytes), `of ${bytes(sandbox.limits.memory_bytes)}`);
  setFigure("cpu", percent(usage.cpu_share), usage.cpu_seconds ? `${duration(usage.cpu_seconds * 1000)} in all` : "");
  setFigure("disk", bytes(usage.disk_bytes), `of ${bytes(sandbox.limits.disk_bytes)}`);
  showDetails(sandbox, runtime);
  setSnapshotKey(sandbox.key);
  const complete = mergeHistory(sandbox, history);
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

/**
 * A server that has restarted knows nothing of the sandboxes that it had, so the page goes by when it last saw this one.
 * @param {string} [id]
 */
async function explainAbsence(id) {
  const clock = await get("console/sandboxes").catch(() => null);
  if (!clock || id !== route?.id || ended) return; // without an answer, the next poll comes here again
  setClock(clock);
  const [seen, ago] = [recall("seen"), span(secondsSince(clock.started))];
  if (seen?.id !== id) end(`It was closed, it is not this tenant’s, or it is from before the server started ${ago} ago.`);
  else end(restartedSince(seen.at) ? `The server restarted ${ago} ago, and no longer has it.` : "It was closed.");
}

/** @param {string} reason */
function end(reason) {
  ended = true;
  poller.stop();
  inspector.stop();
  setState("notice", "This sandbox has ended. ", reason);
  endTimeline();
  endComposer();
  arrange();
  refreshList();
}

controlEvents.addEventListener("changed", () => poller.hurry());
controlEvents.addEventListener("killed", (event) => /** @type {CustomEvent} */ (event).detail === route?.id && end("You killed it."));
