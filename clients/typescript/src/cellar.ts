import { type API, body, createAPI, segment } from "./http.js";
import { type PrivateOptions, startPrivate } from "./private.js";
import { Sandbox } from "./sandbox.js";
import type { HostFunctions, SandboxInfo, SandboxOptions, Snapshot } from "./types.js";

export interface ServerOptions {
  /** Defaults to $CELLAR_URL. */
  url?: string;
  /** Defaults to $CELLAR_TOKEN. */
  token?: string;
}

/** A server: one that is running, or with `start` a private one. */
export class Cellar implements AsyncDisposable {
  /** Every route in the OpenAPI document, for what has no method here. */
  readonly api: API;
  #stop?: () => Promise<void>;

  constructor({ url = process.env.CELLAR_URL, token = process.env.CELLAR_TOKEN }: ServerOptions = {}) {
    this.api = createAPI(url, token);
  }

  /** Starts a private server. It ends with `close` or with this process, which it does not keep alive. */
  static async start(options: PrivateOptions = {}): Promise<Cellar> {
    const { stop, ...address } = await startPrivate(options);
    const cellar = new Cellar(address);
    cellar.#stop = stop;
    return cellar;
  }

  /** Makes a sandbox. With a `key`, such as a conversation's id, it is the key's live sandbox if there is one. */
  async sandbox({ functions = {}, ...options }: SandboxOptions = {}): Promise<Sandbox> {
    if ("key" in options) {
      checkKey(options.key);
    }
    const declared = Object.entries(functions).map(([name, given]) => {
      if (typeof given?.run !== "function") {
        throw new TypeError(`the host function ${name} has no run: give { description, schema, run }`);
      }
      return { name, description: given.description, schema: given.schema };
    });
    const request = { body: { ...options, functions: declared.length ? declared : undefined } };
    return new Sandbox(this.api, await body(this.api.POST("/v1/sandboxes", request)), functions);
  }

  /** Returns the live sandbox with this id. Give it the host functions that it was made with. */
  async connect(id: string, { functions = {} }: { functions?: HostFunctions } = {}): Promise<Sandbox> {
    const params = { path: { id: segment(id) } };
    return new Sandbox(this.api, await body(this.api.GET("/v1/sandboxes/{id}", { params })), functions);
  }

  /** Describes the live sandboxes, oldest first, or only the one with this key. */
  async list(query: { key?: string } = {}): Promise<SandboxInfo[]> {
    if ("key" in query) {
      checkKey(query.key);
    }
    return (await body(this.api.GET("/v1/sandboxes", { params: { query } }))).sandboxes;
  }

  /** Describes the snapshots, oldest first. */
  async listSnapshots(): Promise<Snapshot[]> {
    return (await body(this.api.GET("/v1/snapshots"))).snapshots;
  }

  async deleteSnapshot(id: string): Promise<void> {
    await this.api.DELETE("/v1/snapshots/{snapshot}", { params: { path: { snapshot: segment(id) } } });
  }

  /** Deletes a key's sandbox, snapshots, lasting workspace and artifacts. */
  async erase(key: string): Promise<void> {
    checkKey(key);
    await this.api.DELETE("/v1/stored", { params: { query: { key } } });
  }

  /** Ends a private server, which destroys its sandboxes or saves them in its `stateDir`. A shared one is left alone. */
  async close(): Promise<void> {
    await this.#stop?.();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** A missing id must not quietly mean no key, and the server would make half of a surrogate pair U+FFFD. */
export function checkKey(key: unknown): asserts key is string {
  if (typeof key !== "string" || key === "" || /\p{Surrogate}/u.test(key)) {
    throw new TypeError(`the key is ${JSON.stringify(key)}: give a string that names the conversation`);
  }
}
