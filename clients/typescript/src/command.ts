import { finish, follow, STREAMED } from "./execution.js";
import { type API, body } from "./http.js";
import type { Abortable, HostFunctions, Listeners, Result } from "./types.js";

/** A background command or a terminal. It runs on without this object. */
export class Command {
  readonly pid: number;
  readonly #api: API;
  readonly #functions: HostFunctions;
  readonly #params: { path: { id: string; pid: number } };

  /** Use `Sandbox.start` or `Sandbox.command`. */
  constructor(api: API, id: string, pid: number, functions: HostFunctions) {
    this.pid = pid;
    this.#api = api;
    this.#functions = functions;
    this.#params = { path: { id, pid } };
  }

  /** Gives its output as it comes, and then its result. Aborting ends only the waiting. */
  async wait({ signal, ...listeners }: Listeners & Abortable = {}): Promise<Result> {
    const request = { ...STREAMED, params: this.#params, body: {}, signal };
    const stream = await body(this.#api.POST("/v1/sandboxes/{id}/commands/{pid}/wait", request));
    return finish(follow(this.#api, stream, this.#functions, signal), listeners);
  }

  /** Types in its terminal, or adds to the input of one that was started with `keep_stdin`. Up to 8 MiB. */
  async write(input: string | Uint8Array): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/commands/{pid}/stdin", {
      params: this.#params,
      body: "",
      bodySerializer: () => input,
      headers: { "Content-Type": "application/octet-stream" },
    });
  }

  async closeStdin(): Promise<void> {
    await this.#api.DELETE("/v1/sandboxes/{id}/commands/{pid}/stdin", { params: this.#params });
  }

  async resize(cols: number, rows: number): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/commands/{pid}/resize", { params: this.#params, body: { cols, rows } });
  }

  /** Kills it and its process group. */
  async kill(): Promise<void> {
    await this.#api.DELETE("/v1/sandboxes/{id}/commands/{pid}", { params: this.#params });
  }
}
