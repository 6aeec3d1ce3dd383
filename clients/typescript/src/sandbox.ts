import { Readable } from "node:stream";

import { Command } from "./command.js";
import { CellarError, GONE, hasCode } from "./errors.js";
import { finish, follow, STREAMED } from "./execution.js";
import { type API, body, pieces, segment } from "./http.js";
import type {
  FileInfo,
  HostFunctions,
  Listeners,
  Output,
  Preview,
  Result,
  RunOptions,
  SandboxInfo,
  Schemas,
  Secret,
  ShellOptions,
  Snapshot,
} from "./types.js";
import { Watch } from "./watch.js";

/** An isolated Python with a workspace and a shell. It lasts until `kill`, its TTL or the end of `await using`. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly #api: API;
  readonly #functions: HostFunctions;
  readonly #diskBytes: number;
  readonly #params: { path: { id: string } };

  /** Use `Cellar.sandbox` or `Cellar.connect`. */
  constructor(api: API, info: SandboxInfo, functions: HostFunctions) {
    this.id = segment(info.id);
    this.#api = api;
    this.#functions = functions;
    this.#diskBytes = info.limits.disk_bytes ?? Infinity;
    this.#params = { path: { id: info.id } };
  }

  /** Runs a cell. An exception in the code is a result, and is not thrown. */
  run(code: string, { onStdout, onStderr, onDisplay, ...options }: RunOptions & Listeners = {}): Promise<Result> {
    return finish(this.stream(code, options), { onStdout, onStderr, onDisplay });
  }

  /** Runs a cell, and gives its output as it comes. Leaving the loop interrupts it. */
  async *stream(code: string, { signal, ...options }: RunOptions = {}): AsyncGenerator<Output, void> {
    const request = { ...STREAMED, params: this.#params, body: { ...options, code }, signal };
    yield* follow(this.#api, await body(this.#api.POST("/v1/sandboxes/{id}/run", request)), this.#functions, signal);
  }

  /** Runs a command in bash. */
  async shell(command: string, all: ShellOptions & Listeners = {}): Promise<Result> {
    const { onStdout, onStderr, onDisplay, signal, ...options } = all;
    const request = { ...STREAMED, params: this.#params, body: { ...options, command }, signal };
    const stream = await body(this.#api.POST("/v1/sandboxes/{id}/shell", request));
    return finish(follow(this.#api, stream, this.#functions, signal), { onStdout, onStderr, onDisplay });
  }

  /** Starts a command in the background. With `terminal` it runs in one, and "" is an interactive shell. */
  async start(command: string, options: Omit<Schemas["StartRequest"], "command"> = {}): Promise<Command> {
    const request = { params: this.#params, body: { ...options, command } };
    return this.command((await body(this.#api.POST("/v1/sandboxes/{id}/commands", request))).pid);
  }

  /** Returns a background command that was started earlier, by any client. */
  command(pid: number): Command {
    return new Command(this.#api, this.id, pid, this.#functions);
  }

  /** Makes a link that opens a port in a browser. `command` is run whenever the port is closed. */
  preview(port: number, options: Omit<Schemas["PreviewRequest"], "port"> = {}): Promise<Preview> {
    return body(this.#api.POST("/v1/sandboxes/{id}/previews", { params: this.#params, body: { ...options, port } }));
  }

  /** Describes the links that hold, oldest first. */
  async listPreviews(): Promise<Preview[]> {
    return (await body(this.#api.GET("/v1/sandboxes/{id}/previews", { params: this.#params }))).previews;
  }

  /** Ends a link, and the connections through it. */
  async revokePreview(id: string): Promise<void> {
    const params = { path: { id: this.id, preview: segment(id) } };
    await this.#api.DELETE("/v1/sandboxes/{id}/previews/{preview}", { params });
  }

  /** Replaces the sandbox's own secrets. */
  async setSecrets(secrets: Secret[]): Promise<void> {
    await this.#api.PUT("/v1/sandboxes/{id}/secrets", { params: this.#params, body: { secrets } });
  }

  /** Replaces the part of the server's network that the sandbox reaches, and cuts its open connections. */
  async setNetwork(network: Schemas["Network"]): Promise<void> {
    await this.#api.PUT("/v1/sandboxes/{id}/network", { params: this.#params, body: network });
  }

  /** Stops the default kernel's running cell, whose result is then "cancelled". */
  async interrupt(): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/interrupt", { params: this.#params });
  }

  /** Writes a file and makes its folders. If that fails, an older file is left whole. */
  async writeFile(path: string, content: string | Uint8Array | Blob | AsyncIterable<Uint8Array>): Promise<void> {
    const isBytes = typeof content === "string" || content instanceof Uint8Array || content instanceof Blob;
    if (!isBytes && !(Symbol.asyncIterator in Object(content))) {
      throw new TypeError("the content must be a string, a Uint8Array, a Blob or a stream");
    }
    // To fetch, a source that fails is the same as a server that does. It refuses a spent one itself.
    let failure: unknown;
    async function* watched(source: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array, void> {
      try {
        yield* source;
      } catch (error) {
        failure = error;
        throw error;
      }
    }
    try {
      await this.#api.PUT("/v1/sandboxes/{id}/files/{path}", {
        params: this.#file(path),
        body: "",
        bodySerializer: () => (isBytes || Readable.isDisturbed(content as Readable) ? content : watched(content)),
        headers: { "Content-Type": "application/octet-stream" },
        duplex: "half",
      });
    } catch (error) {
      throw failure ?? error;
    }
  }

  /** Returns a file's content, of up to the sandbox's disk limit. */
  async readFile(path: string): Promise<Buffer> {
    const chunks: Uint8Array[] = [];
    for await (const chunk of this.streamFile(path)) {
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }

  /** Gives a file's content in pieces, of up to the sandbox's disk limit in all. */
  async *streamFile(path: string): AsyncGenerator<Uint8Array, void> {
    const request = { params: this.#file(path), parseAs: "stream" } as const;
    // An empty file has no data.
    const { response } = await this.#api.GET("/v1/sandboxes/{id}/files/{path}", request);
    let size = 0;
    for await (const chunk of pieces<Uint8Array>(response.body ?? new Blob([]).stream())) {
      // A sparse file of any size costs the sandbox nothing.
      if ((size += chunk.length) > this.#diskBytes) {
        throw new CellarError(
          "too_large",
          `the file is over the disk limit of ${this.#diskBytes} bytes: split it, or raise that`,
        );
      }
      yield chunk;
    }
  }

  /** Describes what is in a folder, down to `depth` levels; 0 is all. */
  async listFiles(path = ".", depth = 1): Promise<FileInfo[]> {
    const params = { ...this.#params, query: { path, depth } };
    return (await body(this.#api.GET("/v1/sandboxes/{id}/files", { params }))).files;
  }

  /** Describes a file, a folder or a link itself. */
  statFile(path: string): Promise<FileInfo> {
    return body(this.#api.GET("/v1/sandboxes/{id}/stat", { params: { ...this.#params, query: { path } } }));
  }

  /** Makes a folder and those above it. */
  async makeDir(path: string): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/mkdir", { params: this.#params, body: { path } });
  }

  async moveFile(from: string, to: string): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/move", { params: this.#params, body: { from, to } });
  }

  /** Removes a file, or a folder with all that is in it. */
  async removeFile(path: string): Promise<void> {
    await this.#api.DELETE("/v1/sandboxes/{id}/files/{path}", { params: this.#file(path) });
  }

  /** Begins to gather the changes in a folder, and with `recursive` in those below it. */
  async watch(path = ".", options: Omit<Schemas["WatchRequest"], "path"> = {}): Promise<Watch> {
    const request = { params: this.#params, body: { ...options, path } };
    return new Watch(this.#api, this.id, (await body(this.#api.POST("/v1/sandboxes/{id}/watches", request))).id);
  }

  #file(path: string): { path: { id: string; path: string } } {
    return { path: { id: this.id, path: segment(path) } };
  }

  /** Saves the variables, files and packages, once no call is running. `missing` names what could not be saved. */
  snapshot(options: Schemas["SnapshotRequest"] = {}): Promise<Snapshot> {
    return body(this.#api.POST("/v1/sandboxes/{id}/snapshots", { params: this.#params, body: options }));
  }

  /** Goes back to the variables and files of the snapshot with this id or name. */
  async rollback(snapshot: string): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/rollback", { params: this.#params, body: { snapshot } });
  }

  /** Makes copies, which have this sandbox's host functions and outlive it. */
  async fork(count = 1): Promise<Sandbox[]> {
    const { sandboxes } = await body(
      this.#api.POST("/v1/sandboxes/{id}/fork", { params: this.#params, body: { count } }),
    );
    return sandboxes.map((info) => new Sandbox(this.#api, info, this.#functions));
  }

  /** Saves the sandbox and frees its memory. Its next use resumes it. */
  async pause(): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/pause", { params: this.#params });
  }

  /** Describes the sandbox, without counting as use. */
  info(): Promise<SandboxInfo> {
    return body(this.#api.GET("/v1/sandboxes/{id}", { params: this.#params }));
  }

  /** Restarts the idle TTL, as any use does, and can change it. */
  renew(options: Schemas["RenewRequest"] = {}): Promise<SandboxInfo> {
    return body(this.#api.POST("/v1/sandboxes/{id}/renew", { params: this.#params, body: options }));
  }

  /** Drops all variables, processes and files. The id stays. */
  async reset(): Promise<void> {
    await this.#api.POST("/v1/sandboxes/{id}/reset", { params: this.#params });
  }

  /** Destroys the sandbox, unless it has gone already. */
  async kill(): Promise<void> {
    try {
      await this.#api.DELETE("/v1/sandboxes/{id}", { params: this.#params });
    } catch (error) {
      if (!hasCode(error, ...GONE)) {
        throw error;
      }
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }
}
