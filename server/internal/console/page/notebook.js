// Writes a sandbox's calls as a Jupyter notebook, in nbformat 4.5.

import { save } from "./dom.js";
import { exact } from "./json.js";
import { languageOf, languages } from "./languages.js";

/** @typedef {import("./types.js").Entry} Entry */

/**
 * @param {string} name
 * @param {Entry[]} entries oldest first
 */
export function saveNotebook(name, entries) {
  const notebook = {
    nbformat: 4,
    nbformat_minor: 5,
    metadata: { kernelspec: { name: "python3", display_name: "Python 3", language: "python" }, language_info: { name: "python" } },
    cells: entries.map(cellOf),
  };
  save(new Blob([JSON.stringify(notebook, exact, 1)], { type: "application/x-ipynb+json" }), `${name.replace(/[^\p{L}\p{N}_-]+/gu, "-").slice(0, 100)}.ipynb`);
}

/**
 * @param {Entry} entry
 * @param {number} index
 */
function cellOf(entry, index) {
  const { code, code_cut: cut, kernel, started, result, failure } = entry;
  const { magic } = languages[languageOf(entry).language];
  const count = result?.cell ?? null;
  const error = result?.error ?? (failure ? { name: "Failed", message: failure, traceback: failure } : undefined);
  return {
    cell_type: "code",
    id: `cell-${index + 1}`,
    execution_count: count,
    metadata: { cellar: { kernel, started, status: result?.status, code_cut: cut, dropped_displays: result?.dropped_displays || undefined } },
    source: magic ? `${magic}\n${code}` : code,
    outputs: [
      ...entry.outputs.map((output) => outputOf(output, count)),
      ...(error ? [{ output_type: "error", ename: error.name, evalue: error.message, traceback: error.traceback.trimEnd().split("\n") }] : []),
    ],
  };
}

/**
 * @param {import("./types.js").Output} output
 * @param {number | null} count
 */
function outputOf({ kind, text = "", display }, count) {
  if (!display) return { output_type: "stream", name: kind, text };
  // The format allows other values than text only under JSON types. A form that the history had no room for is null.
  const forms = Object.entries(display).filter(([type, form]) => (/^application\/(.*\+)?json$/.test(type) ? form !== null : typeof form === "string"));
  const shown = { data: Object.fromEntries(forms), metadata: {} };
  return kind === "value" ? { output_type: "execute_result", execution_count: count, ...shown } : { output_type: "display_data", ...shown };
}
