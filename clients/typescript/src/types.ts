import type { components } from "./openapi.js";

/** Every type in the server's OpenAPI document. Fields have the names that they have there. */
export type Schemas = components["schemas"];

/** The outcome of a cell or a command. */
export type Result = Schemas["Result"];
export type SandboxInfo = Schemas["Sandbox"];
export type Snapshot = Schemas["Snapshot"];
export type Preview = Schemas["Preview"];
export type Secret = Schemas["SecretsRequest"]["secrets"][number];
export type FileInfo = Schemas["FileInfo"];
export type Change = Schemas["ChangeList"]["changes"][number];

/** A Jupyter MIME bundle, with binary forms in base64. Sandboxed code wrote it: sanitise HTML and SVG. */
export type Display = NonNullable<Result["displays"]>[number];

/** What a running cell or command gives. The last is its result. */
export type Output =
  | ({ type: "stdout" | "stderr" | "display" | "value" | "clear" } & Schemas["Output"])
  | { type: "result"; result: Result };

/** A function that sandboxed code can call. It runs in this process, and its arguments are untrusted. */
export interface HostFunction {
  description?: string;
  /** The JSON Schema of an object whose properties are the parameters. The server checks each call against it. */
  schema?: object;
  /** Returns JSON. The code can read an error's message. The signal aborts when the cell ends. */
  run(parameters: Record<string, unknown>, call: { signal: AbortSignal }): unknown;
}

export type HostFunctions = Record<string, HostFunction>;

/** They count only when the sandbox is made, but for `functions`, which this process also answers. */
export type SandboxOptions = Omit<Schemas["CreateRequest"], "functions"> & { functions?: HostFunctions };

export interface Abortable {
  /** Interrupts the code, and rejects with the signal's reason. Variables stay. */
  signal?: AbortSignal;
}

/** An error in one interrupts the code. */
export interface Listeners {
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
  onDisplay?: (display: Display) => unknown;
}

export type RunOptions = Omit<Schemas["RunRequest"], "code"> & Abortable;
export type ShellOptions = Omit<Schemas["ShellRequest"], "command" | "stream_stdin"> & Abortable;
