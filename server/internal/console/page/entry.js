// One cell or command, with what came of it.

import { edit } from "./composer.js";
import { element, setText } from "./dom.js";
import { counted, duration, secondsSince, settled, span, visible } from "./format.js";
import { highlight } from "./highlight.js";
import { makeOutput } from "./output.js";
import { statusOf } from "./status.js";

/** @typedef {import("./types.js").Entry} Entry */

const maxFileNames = 20;

/** @param {Entry} first */
export function makeEntry({ code, code_cut: cut, shell = false, started }) {
  const [dot, status, about] = [element("span"), element("b"), element("span", { className: "about" })];
  const age = element("time", { className: "push", dateTime: started, title: new Date(started).toLocaleString() });
  const again = element("button", { className: "plain", title: "Copy this code to the box", hidden: Boolean(cut), onclick: () => edit(code, shell) }, "Edit");
  const [outputs, outcome] = [element("div", { className: "outputs" }), element("div", { className: "outcome" })];
  const node = element("article", { className: "entry card" },
    element("header", { className: "bar" }, dot, status, about, age, again),
    element("pre", { className: shell ? "code shell" : "code" }, shell ? code : highlight(code.trimEnd())),
    outputs, outcome);

  /** @type {ReturnType<typeof makeOutput>[]} */
  const views = [];
  /** @type {Entry | undefined} */
  let drawn;
  /** @param {Entry} entry */
  const update = (entry) => {
    const running = !entry.result && !entry.failure;
    const elapsed = span(secondsSince(started), running ? 2 : 1);
    setText(age, running ? elapsed : `${elapsed} ago`);
    if (entry === drawn) return;
    drawn = entry;
    const { label, tone } = statusOf(running ? "running" : (entry.result?.status ?? "failed"));
    dot.className = `dot ${tone}`;
    setText(status, label);
    setText(about, describe(entry));
    entry.outputs.forEach((output, i) => {
      if (!views[i]) outputs.append((views[i] = makeOutput(output)).node);
      views[i].update(output, running);
    });
    outcome.replaceChildren(...outcomeOf(entry));
  };
  return { node, update };
}

/** @param {Entry} entry */
function describe({ shell, kernel, protocol, result }) {
  return [
    shell ? "Command" : `Cell ${result?.cell ?? ""}`.trim(),
    kernel && kernel !== "default" && `kernel ${kernel}`,
    protocol,
    result?.exit_code && `exit ${result.exit_code}`,
    result && duration(result.duration_ms),
  ].filter(Boolean).join(" · ");
}

/** @param {Entry} entry */
function* outcomeOf({ result, failure }) {
  /** @type {(className: string, label: string, text: string) => HTMLElement} */
  const line = (className, label, text) => element("p", { className }, element("b", {}, label), " ", text);
  if (failure) yield element("p", { className: "traceback" }, failure);
  if (!result) return;
  const { error, state, hint, files = [], dropped_displays: displays, dropped_files: dropped = 0 } = result;
  if (error) yield element("pre", { className: "traceback" }, settled(error.traceback || `${error.name}: ${error.message}`));
  if (hint) yield line("hint", "Hint", hint);
  if (state && state !== "kept") yield line("remark", "Variables", state);
  if (displays) yield line("remark", "Not shown", counted(displays, "display"));
  if (files.length) {
    const more = dropped + Math.max(0, files.length - maxFileNames);
    yield line("remark", "Wrote", files.slice(0, maxFileNames).map((file) => visible(file.path)).join(", ") + (more ? ` and ${more} more` : ""));
  }
}
