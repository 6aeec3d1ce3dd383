// One cell or command, with what came of it.

import { edit } from "./composer.js";
import { element, setText } from "./dom.js";
import { counted, duration, listed, secondsSince, settled, span } from "./format.js";
import { highlight } from "./highlight.js";
import { languageOf, languages } from "./languages.js";
import { makeOutputs } from "./output.js";
import { isRunning } from "./runs.js";
import { statusOf } from "./status.js";

/** @typedef {import("./types.js").Entry} Entry */

const maxFileNames = 20;
/** @type {Record<string, string>} */
const fates = { kept: "were kept, with what this cell had set so far.", restored: "went back to those of an earlier cell.", lost: "were lost." };

/**
 * @param {Entry} first
 * @param {() => void} interrupt
 */
export function makeEntry(first, interrupt) {
  const { code, code_cut: cut, shell, started } = first;
  const { language } = languageOf(first);
  const [dot, status, about] = [element("span"), element("b"), element("span", { className: "about" })];
  const age = element("time", { className: "push", dateTime: started, title: new Date(started).toLocaleString() });
  const stop = element("button", { className: "danger", title: "Interrupt this code. The sandbox stays.", onclick: interrupt }, "Stop");
  const again = element("button", { className: "plain", title: "Copy this code to the box", hidden: Boolean(cut), onclick: () => edit(code, language) }, "Edit");
  const [outputs, outcome] = [makeOutputs(), element("div", { className: "outcome" })];
  const node = element("article", { className: "entry card" },
    element("header", { className: "bar" }, dot, status, about, age, stop, again),
    element("pre", { className: shell ? "code shell" : "code" }, language === "python" ? highlight(code.trimEnd()) : code.trimEnd()),
    outputs.node, outcome);

  /** @type {Entry | undefined} */
  let drawn;
  /** @param {Entry} entry */
  const update = (entry) => {
    const running = isRunning(entry);
    const elapsed = span(secondsSince(started), running ? 2 : 1);
    setText(age, running ? elapsed : `${elapsed} ago`);
    if (entry === drawn) return;
    drawn = entry;
    const { label, tone } = statusOf(entry.waiting ? "waiting" : running ? "running" : (entry.result?.status ?? "failed"));
    dot.className = `dot ${tone}`;
    setText(status, label);
    setText(about, describe(entry));
    if (!running && document.activeElement === stop) again.focus({ preventScroll: true });
    stop.hidden = !running;
    outputs.update(entry.outputs, running);
    outcome.replaceChildren(...outcomeOf(entry));
  };
  return { node, update };
}

/** @param {Entry} entry */
function describe(entry) {
  const { shell, background, protocol, result } = entry;
  const { language, name } = languageOf(entry);
  return [
    shell ? (background ? "Background command" : "Command") : `${languages[language].label} cell ${result?.cell ?? ""}`.trim(),
    name !== "default" && `kernel ${name}`,
    protocol,
    result?.exit_code && `exit ${result.exit_code}`,
    result?.duration_ms && duration(result.duration_ms),
  ].filter(Boolean).join(" · ");
}

/** @param {Entry} entry */
function* outcomeOf({ result, failure, shell, waiting }) {
  /** @type {(className: string, label: string, text: string) => HTMLElement} */
  const line = (className, label, text) => element("p", { className }, element("b", {}, label), " ", text);
  if (waiting) yield element("p", { className: "remark" }, "It starts when the cell that its kernel is running has ended.");
  if (failure) yield element("p", { className: "traceback" }, failure);
  if (!result) return;
  const { status, error, state = "", hint, files = [], dropped_displays: displays, dropped_files: dropped } = result;
  if (error) yield element("pre", { className: "traceback" }, settled(error.traceback || `${error.name}: ${error.message}`));
  if (hint) yield line("hint", "Hint", hint);
  if (fates[state] && (state !== "kept" || (status !== "ok" && !shell))) yield line("remark", "Variables", fates[state]);
  if (displays) yield line("remark", "Not shown", counted(displays, "display"));
  if (files.length) yield line("remark", "Wrote", listed(files.map((file) => file.path), maxFileNames, dropped));
}
