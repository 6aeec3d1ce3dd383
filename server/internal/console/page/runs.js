// Cells and commands that are run from this page. They go on while another sandbox is in view.

import { events, homeOf, problemOf, request } from "./api.js";
import { now, sentence } from "./format.js";

/** @typedef {import("./types.js").Entry} Entry */

const maxRuns = 50;
const maxOutputs = 100;
const maxText = 100_000;
const cutMark = "[... earlier output cut ...]\n";

/** Dispatches "change" whenever a run has news. */
export const runEvents = new EventTarget();

/** @type {Run[]} */
let runs = [];

/** @type {(sandbox: string) => Run[]} */
export const runsIn = (sandbox) => runs.filter((run) => run.sandbox === sandbox);

export function forgetFinishedRuns() {
  runs = runs.filter((run) => run.running);
}

/**
 * Resolves when the run has ended.
 * @param {string} sandbox
 * @param {string} code
 * @param {boolean} shell
 */
export async function startRun(sandbox, code, shell) {
  const run = new Run(sandbox, code, shell);
  runs = [...runs.filter((other, i) => other.running || i > runs.length - maxRuns), run];
  await run.follow();
  return run.entry;
}

class Run {
  #connection = new AbortController();
  #droppedDisplays = 0;

  /**
   * @param {string} sandbox
   * @param {string} code
   * @param {boolean} shell
   */
  constructor(sandbox, code, shell) {
    const id = `console-${crypto.getRandomValues(new Uint32Array(4)).join("")}`;
    this.sandbox = sandbox;
    /** @type {Entry} */
    this.entry = { id, protocol: "Console", code, shell, started: new Date(now()).toISOString(), outputs: [] };
  }

  get running() {
    return !this.entry.result && !this.entry.failure;
  }

  async follow() {
    const { id, code, shell } = this.entry;
    const path = `v1/sandboxes/${this.sandbox}/${shell ? "shell" : "run"}`;
    let failure = "The connection broke, which stops the code. It may have run in part.";
    this.#change({});
    const { folder, kernel_dir } = await homeOf(this.sandbox);
    const body = { ...(shell ? { command: code, dir: folder } : { code, kernel_dir }), execution_id: id, omit_streamed: true };
    try {
      for await (const [name, data] of events(path, body, { "Cellar-Console-Run": `${id}` }, this.#connection.signal)) {
        this.#take(name, data);
      }
    } catch (error) {
      if (problemOf(error).status) failure = problemOf(error).message;
    }
    if (this.running) this.#change({ failure });
  }

  /** Cancelling keeps the result. Hanging up stops a call that the server does not know yet. */
  stop() {
    request("POST", `v1/executions/${this.entry.id}/cancel`).catch(() => this.#connection.abort());
  }

  /**
   * @param {string} name
   * @param {any} data
   */
  #take(name, data) {
    if (name === "stdout" || name === "stderr") {
      this.#addText(name, data.text);
    } else if (name === "display" || name === "value") {
      this.#addDisplay({ kind: name, display: data.display, display_id: data.display_id }, data.update);
    } else if (name === "clear") {
      this.#droppedDisplays = 0;
      this.#change({ outputs: [] });
    } else if (name === "call") {
      const body = JSON.stringify({ error: "the console cannot answer host functions: run this cell from the client that declared them" });
      request("POST", `v1/calls/${data.id}`, { body }).catch(() => this.stop());
    } else if (name === "result") {
      this.#change({ result: { ...data, dropped_displays: (data.dropped_displays ?? 0) + this.#droppedDisplays } });
    } else if (name === "error") {
      this.#change({ failure: sentence(data.detail) });
    }
  }

  /**
   * @param {import("./types.js").Output} output
   * @param {boolean} update
   */
  #addDisplay(output, update) {
    const { outputs } = this.entry;
    const replaced = update ? outputs.filter((old) => old.display_id === output.display_id) : [];
    if (replaced.length) this.#change({ outputs: outputs.map((old) => (replaced.includes(old) ? output : old)) });
    else if (outputs.length < maxOutputs) this.#change({ outputs: [...outputs, output] });
    else this.#droppedDisplays++;
  }

  /**
   * @param {string} kind
   * @param {string} text
   */
  #addText(kind, text) {
    const outputs = [...this.entry.outputs];
    let at = outputs.findLastIndex((output) => output.kind === kind);
    if (at < 0 || (at < outputs.length - 1 && outputs.length < maxOutputs)) at = outputs.length;
    const whole = (outputs[at]?.text ?? "") + text;
    outputs[at] = { kind, text: whole.length > maxText ? cutMark + whole.slice(-maxText / 2) : whole };
    this.#change({ outputs });
  }

  /** @param {Partial<Entry>} news */
  #change(news) {
    this.entry = { ...this.entry, ...news };
    runEvents.dispatchEvent(new Event("change"));
  }
}
