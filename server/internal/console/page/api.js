// Calls the server. The token leaves this module only in the Authorization header.

import { sentence } from "./format.js";
import { parse } from "./json.js";
import { forget, recall, remember } from "./store.js";

const patience = 15_000;

/** A request that failed. Its status is 0 if no answer came. */
export class Problem extends Error {
  /**
   * @param {number} status
   * @param {string} code
   * @param {string} detail
   */
  constructor(status, code, detail) {
    super(sentence(detail));
    this.status = status;
    this.code = code;
  }

  get ended() {
    return ["not_found", "expired", "lost", "closed"].includes(this.code);
  }
}

/** @type {(error: unknown) => Problem} */
export const problemOf = (error) => (error instanceof Problem ? error : new Problem(0, "", "the server cannot be reached"));

/** Dispatches "refused" when the server does not take the token. */
export const session = new EventTarget();

export const hasToken = () => Boolean(recall("token"));

/** @type {(value: string) => void} */
export const setToken = (value) => (value ? remember("token", value) : forget("token"));

/**
 * @param {string} method
 * @param {string} path relative to the page, so that a proxy may serve it under a prefix
 * @param {{body?: BodyInit, headers?: Record<string, string>, signal?: AbortSignal}} [options]
 */
export async function request(method, path, { body, headers, signal } = {}) {
  const response = await fetch(path, { method, headers: { ...headers, Authorization: `Bearer ${recall("token")}` }, body, signal, redirect: "error" });
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  if (response.status === 401) session.dispatchEvent(new Event("refused"));
  throw new Problem(response.status, problem?.code ?? "", problem?.detail ?? `the server answered with status ${response.status}`);
}

/** @type {(path: string, signal?: AbortSignal) => Promise<any>} */
export const get = async (path, signal) => parse(await (await request("GET", path, { signal })).text());

/**
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function post(path, body = {}) {
  const response = await request("POST", path, { body: JSON.stringify(body) });
  return response.status === 204 ? undefined : response.json();
}

/**
 * Gives the folder in which a sandbox's own client works.
 * @type {(sandbox: string) => Promise<import("./types.js").Home>}
 */
export const homeOf = (sandbox) => get(`console/sandboxes/${sandbox}/home`, AbortSignal.timeout(patience));

/**
 * Posts JSON and yields the server-sent events of the answer.
 * @param {string} path
 * @param {object} body
 * @param {Record<string, string>} headers
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<[string, any]>}
 */
export async function* events(path, body, headers, signal) {
  const response = await request("POST", path, { body: JSON.stringify(body), headers: { ...headers, Accept: "text/event-stream" }, signal });
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let [name, partial] = ["", ""];
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice("event: ".length);
      else if (line.startsWith("data: ")) yield [name, parse(line.slice("data: ".length))];
    }
  }
}

/** Reads one path again and again while the tab is in view, one request at a time. */
export class Poller {
  #round = new AbortController();
  #timer = 0;
  #active = false;

  /**
   * @param {number} pause in milliseconds
   * @param {() => string} path
   * @param {(answer: any) => void} take
   * @param {(problem: Problem) => void} fail
   */
  constructor(pause, path, take, fail) {
    this.pause = pause;
    this.path = path;
    this.take = take;
    this.fail = fail;
    document.addEventListener("visibilitychange", () => this.hurry());
  }

  async start() {
    this.stop();
    this.#active = true;
    if (document.hidden) return;
    const round = (this.#round = new AbortController());
    const outcome = await get(this.path(), AbortSignal.any([round.signal, AbortSignal.timeout(patience)])).catch(problemOf);
    if (round.signal.aborted) return;
    this.#timer = setTimeout(() => this.start(), this.pause);
    if (outcome instanceof Problem) this.fail(outcome);
    else this.take(outcome);
  }

  hurry() {
    if (this.#active) this.start();
  }

  stop() {
    this.#active = false;
    this.#round.abort();
    clearTimeout(this.#timer);
  }
}
