// A sandbox's cells, newest first: those that the server remembers, and those run from this page.

import { $, KeyedList, setText } from "./dom.js";
import { makeEntry } from "./entry.js";
import { counted } from "./format.js";
import { forgetFinishedRuns, runEvents, runsIn } from "./runs.js";

/** @typedef {import("./types.js").Entry} Entry */
/** @typedef {{revision: number, kept: number[], changed: Entry[], dropped: number}} Changes */

/** @type {Map<number | string, Entry>} */
let remembered = new Map();
let sandbox = "";
/** @type {(shown: number) => string} */
let note = () => "";

const list = new KeyedList($("timeline"), (/** @type {Entry} */ entry) => entry.id, makeEntry, $("title"));

/** @param {string} id */
export function openTimeline(id) {
  forgetFinishedRuns();
  [sandbox, remembered, note] = [id, new Map(), () => ""];
  list.update([]);
  render();
}

/**
 * Reports whether we now have every entry. We may not if another replica has answered.
 * @param {Changes} [changes] absent if the server keeps no history
 */
export function mergeHistory(changes) {
  if (changes) {
    for (const entry of changes.changed) remembered.set(entry.id, entry);
    remembered = new Map([...remembered].filter(([id]) => changes.kept.includes(Number(id))));
  }
  note = (shown) => {
    if (!changes) return "This server keeps no history, so only what you run here is shown.";
    if (changes.dropped) return `${counted(changes.dropped, "earlier call")} dropped from the history.`;
    return shown ? "" : "Nothing has run here yet. Cells and commands appear as they start.";
  };
  render();
  return remembered.size === changes?.kept.length;
}

export function endTimeline() {
  for (const [id, entry] of remembered) {
    if (!entry.result && !entry.failure) remembered.set(id, { ...entry, failure: "The sandbox ended before this call’s result was seen." });
  }
  note = (shown) => (shown ? "The server has freed this history. It stays on this page until you leave." : "");
  render();
}

function render() {
  // A run from this page has more of its output than its record has.
  const runs = runsIn(sandbox).map((run) => run.entry);
  const others = [...remembered.values()].filter((entry) => !runs.some((run) => run.id === entry.run));
  const entries = [...others, ...runs].reverse().sort((a, b) => Date.parse(b.started) - Date.parse(a.started));
  list.update(entries);
  setText($("timeline-note"), note(entries.length));
}

let drawing = 0;
runEvents.addEventListener("change", () => {
  cancelAnimationFrame(drawing);
  drawing = requestAnimationFrame(render);
});
