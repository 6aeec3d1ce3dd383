/// <reference lib="esnext.disposable" preserve="true" />

export { Cellar, type ServerOptions } from "./cellar.js";
export { CellarError } from "./errors.js";
export type { Command } from "./command.js";
export type { API } from "./http.js";
export type { AdapterOptions, Conversation, OutputFile } from "./adapters.js";
export type { PrivateOptions } from "./private.js";
export type { Sandbox } from "./sandbox.js";
export type { Watch } from "./watch.js";
export type * from "./types.js";
