// A sandbox's cells, newest first: those that the server remembers, and those run from this page.

import { post, problemOf } from "./api.js";
import { $, KeyedList, setText, show } from "./dom.js";
import { makeEntry } from "./entry.js";
import { counted, restartedSince } from "./format.js";
import { saveNotebook } from "./notebook.js";
import { attempt } from "./notices.js";
import { isRunning, runEvents, runsIn } from "./runs.js";

/** @typedef {import("./types.js").Entry} Entry */
/** @typedef {{revision: number, kept: number[], changed: Entry[], dropped: number}} Changes */

/** @type {Map<number | string, Entry>} */
let remembered = new Map();
let [sandbox, name] = ["", ""];
/** @type {(shown: number) => string} */
let note = () => "";

const list = new KeyedList($("timeline"), (/** @type {Entry} */ entry) => entry.id, (entry) => makeEntry(entry, () => stop(entry)), $("title"));

/** @param {string} id */
export function openTimeline(id) {
  [sandbox, name, remembered, note] = [id, id, new Map(), () => ""];
  $("interrupt").hidden = true;
  list.update([]);
  render();
}

/**
 * Reports whether we now have every entry. We may not if another replica has answered.
 * @param {import("./types.js").Sandbox} described
 * @param {Changes} [changes] absent if the server keeps no history
 */
export function mergeHistory({ id, key, created }, changes) {
  name = key || id;
  $("interrupt").hidden = Boolean(changes);
  if (changes) {
    for (const entry of changes.changed) remembered.set(entry.id, entry);
    remembered = new Map([...remembered].filter(([id]) => changes.kept.includes(Number(id))));
  }
  note = (shown) => {
    if (!changes) return "This server keeps no history, so only what you run here is shown.";
    if (changes.dropped) return `${counted(changes.dropped, "earlier call")} dropped from the history.`;
    if (restartedSince(created)) return "The server has restarted since this sandbox was made, and has no history from before that.";
    return shown ? "" : "Nothing has run here yet. Cells and commands appear as they start.";
  };
  render();
  return remembered.size === changes?.kept.length;
}

export function endTimeline() {
  for (const [id, entry] of remembered) {
    if (isRunning(entry)) remembered.set(id, { ...entry, failure: "The sandbox ended before this call’s result was seen." });
  }
  note = (shown) => (shown ? "The server has freed this history. It stays on this page until you leave." : "");
  $("interrupt").hidden = true;
  render();
}

/** Gives the calls, oldest first. */
function entries() {
  const records = [...remembered.values()];
  /** @type {(entry: Entry) => boolean} */
  const recorded = (entry) => records.some((record) => record.run === entry.id);
  // A run from this page has more of its output than its record has, unless its connection broke.
  const own = runsIn(sandbox).filter((run) => !run.broken || !recorded(run.entry)).map((run) => run.entry);
  const others = records.filter((record) => !own.some((entry) => entry.id === record.run));
  // A call is recorded when its turn comes.
  const marked = own.map((entry, i) => {
    const unstarted = isRunning(entry) && !entry.shell && !entry.outputs.length && !recorded(entry);
    return unstarted && [...others, ...own.slice(0, i)].some((other) => isRunning(other) && other.kernel === entry.kernel) ? { ...entry, waiting: true } : entry;
  });
  return [...others, ...marked].sort((a, b) => Date.parse(a.started) - Date.parse(b.started));
}

function render() {
  const shown = entries().reverse();
  list.update(shown);
  for (const id of ["wrap", "notebook"]) show($(id), shown.length > 0);
  setText($("timeline-note"), note(shown.length));
}

/** @param {Entry} entry */
function stop({ id }) {
  const run = runsIn(sandbox).find((run) => run.entry.id === id);
  attempt(sandbox, "stop the code", () => run?.stop() ?? post(`console/sandboxes/${sandbox}/calls/${id}/stop`).catch((error) => {
    if (!problemOf(error).ended) throw error;
  }));
}

let drawing = 0;
runEvents.addEventListener("change", () => {
  cancelAnimationFrame(drawing);
  drawing = requestAnimationFrame(render);
});
$("wrap").addEventListener("click", () => ($("wrap").ariaPressed = `${$("timeline").classList.toggle("wrapped")}`));
$("notebook").addEventListener("click", () => saveNotebook(name, entries()));
$("interrupt").addEventListener("click", () => attempt(sandbox, "stop the cell", async (notice) => {
  await post(`v1/sandboxes/${sandbox}/interrupt`);
  notice.done("Any cell that the default kernel was running has been interrupted.");
}));
