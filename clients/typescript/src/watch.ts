import { GONE, hasCode } from "./errors.js";
import { type API, body } from "./http.js";
import type { Change, Schemas } from "./types.js";

/** Gathers a folder's changes until `close`, or the end of `await using`. */
export class Watch implements AsyncDisposable {
  readonly #api: API;
  readonly #params: { path: { id: string; watch: string } };

  /** Use `Sandbox.watch`. */
  constructor(api: API, id: string, watch: string) {
    this.#api = api;
    this.#params = { path: { id, watch } };
  }

  /** Takes up to 1,000 changes, oldest first. If there are none, it waits up to `wait_seconds` for some. */
  async changes({ signal, ...options }: Schemas["ChangesRequest"] & { signal?: AbortSignal } = {}): Promise<Change[]> {
    const request = { params: this.#params, body: options, signal };
    return (await body(this.#api.POST("/v1/sandboxes/{id}/watches/{watch}/changes", request))).changes;
  }

  /** Ends the watch, unless it has ended already. */
  async close(): Promise<void> {
    try {
      await this.#api.DELETE("/v1/sandboxes/{id}/watches/{watch}", { params: this.#params });
    } catch (error) {
      if (!hasCode(error, "file_not_found", "paused", ...GONE)) {
        throw error;
      }
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
