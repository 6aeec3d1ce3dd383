// Cells and commands that are run from this page. They go on while another sandbox is in view.

import { Problem, events, post, problemOf } from "./api.js";
import { now } from "./format.js";
import { defaultKernel } from "./languages.js";

/** @typedef {import("./types.js").Entry} Entry */

/** Each holds a connection, of the six that a browser gives a server. */
export const maxRunning = 3;
const maxRuns = 50;
/** Bounds the displays, and apart from them the stretches of text. */
const maxPieces = 100;
const maxText = 100_000;
const cutMark = "[... earlier output cut ...]\n";
const stopRetry = 200;

/** Dispatches "change" whenever a run has news. */
export const runEvents = new EventTarget();

/** @type {Run[]} */
let runs = [];

/** @type {(entry: Entry) => boolean} */
export const isRunning = (entry) => !entry.result && !entry.failure;

/** @type {(sandbox: string) => Run[]} */
export const runsIn = (sandbox) => runs.filter((run) => run.sandbox === sandbox);

export const countRunning = () => runs.filter((run) => isRunning(run.entry)).length;

addEventListener("beforeunload", (event) => {
  if (runs.some((run) => !run.detached && isRunning(run.entry))) event.preventDefault();
});

/**
 * Resolves when the run has ended.
 * @param {string} sandbox
 * @param {string} code
 * @param {string} language
 * @param {import("./types.js").Home} home
 */
export async function startRun(sandbox, code, language, { folder, kernel_dir, history }) {
  const run = new Run(sandbox, code, language, history);
  runs = [...runs.filter((other, i) => isRunning(other.entry) || i > runs.length - maxRuns), run];
  await (run.entry.shell ? run.follow("shell", { command: code, dir: folder }) : run.follow("run", { code, kernel: run.entry.kernel, kernel_dir }));
  return run.entry;
}

class Run {
  /** Says that the connection ended before the result came. */
  broken = false;
  #droppedDisplays = 0;

  /**
   * @param {string} sandbox
   * @param {string} code
   * @param {string} language
   * @param {boolean} detached lets it outlast the page, which is of use only if a history will show it again
   */
  constructor(sandbox, code, language, detached) {
    const id = `console-${crypto.getRandomValues(new Uint32Array(4)).join("")}`;
    const place = language === "shell" ? { shell: true } : { kernel: defaultKernel(language) };
    this.sandbox = sandbox;
    this.detached = detached;
    /** @type {Entry} */
    this.entry = { id, protocol: "Console", code, ...place, started: new Date(now()).toISOString(), outputs: [] };
  }

  /**
   * @param {string} route
   * @param {object} body
   */
  async follow(route, body) {
    const { id } = this.entry;
    const headers = { "Cellar-Console-Run": `${id}`, "Cellar-Console-Detach": `${this.detached}` };
    this.#change({});
    try {
      for await (const [name, data] of events(`v1/sandboxes/${this.sandbox}/${route}`, { ...body, execution_id: id, omit_streamed: true }, headers)) {
        this.#take(name, data);
      }
    } catch (error) {
      if (problemOf(error).status) this.#fail(problemOf(error));
    }
    this.broken = isRunning(this.entry);
    if (this.broken) this.#change({ failure: "The connection broke before the result came. The code may have run." });
  }

  /** Asks again for as long as the server does not know the call, which may still be on its way. */
  async stop() {
    while (isRunning(this.entry)) {
      try {
        return await post(`v1/executions/${this.entry.id}/cancel`);
      } catch (error) {
        if (problemOf(error).code !== "not_running") throw error;
        await new Promise((resolve) => setTimeout(resolve, stopRetry));
      }
    }
  }

  /** @param {Problem} problem */
  #fail({ code, message }) {
    // Code that is stopped once it has begun has a result.
    const unstarted = { status: "cancelled", hint: "None of the code ran, as it was stopped before its turn.", duration_ms: 0 };
    this.#change(code === "cancelled" ? { result: unstarted } : { failure: message });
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
      const error = "the console cannot answer host functions: run this cell from the client that declared them";
      post(`v1/calls/${data.id}`, { error }).catch(() => {}); // the cell then waits until it is stopped or times out
    } else if (name === "result") {
      this.#change({ result: { ...data, dropped_displays: (data.dropped_displays ?? 0) + this.#droppedDisplays } });
    } else if (name === "error") {
      this.#fail(new Problem(data.status, data.code, data.detail));
    }
  }

  /**
   * @param {import("./types.js").Output} output
   * @param {boolean} update
   */
  #addDisplay(output, update) {
    const { outputs } = this.entry;
    const replaced = update && output.display_id ? outputs.filter((old) => old.display_id === output.display_id) : [];
    if (replaced.length) this.#change({ outputs: outputs.map((old) => (replaced.includes(old) ? output : old)) });
    else if (outputs.filter((old) => old.display).length < maxPieces) this.#change({ outputs: [...outputs, output] });
    else this.#droppedDisplays++;
  }

  /**
   * @param {string} kind
   * @param {string} text
   */
  #addText(kind, text) {
    const outputs = [...this.entry.outputs];
    let at = outputs.findLastIndex((output) => output.kind === kind);
    if (at < 0 || (at < outputs.length - 1 && outputs.filter((old) => !old.display).length < maxPieces)) at = outputs.length;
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
