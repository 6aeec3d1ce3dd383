import { EventSourceParserStream } from "eventsource-parser/stream";

import { CellarError, hasCode } from "./errors.js";
import { type API, pieces } from "./http.js";
import type { HostFunctions, Listeners, Output, Result, Schemas } from "./types.js";

const OUTPUTS = ["stdout", "stderr", "display", "value", "clear"] as const;
const MAX_ERROR_LENGTH = 4096;

/** Every call is streamed: host functions need that, and fetch gives up on an answer that is silent for 5 minutes. */
export const STREAMED = { headers: { Accept: "text/event-stream" }, parseAs: "stream" } as const;

/** Reads a call's events, and answers its host functions. */
export async function* follow(
  api: API,
  stream: ReadableStream<Uint8Array>,
  functions: HostFunctions,
  signal?: AbortSignal,
): AsyncGenerator<Output, void> {
  const ended = new AbortController();
  // Once the headers have come, a garbage collection can make Node's fetch forget the signal.
  const events = stream.pipeThrough(new TextDecoderStream(), { signal }).pipeThrough(new EventSourceParserStream());
  try {
    for await (const { event, data } of pieces(events, signal)) {
      const type = OUTPUTS.find((name) => name === event);
      if (type) {
        yield { ...(JSON.parse(data) as Schemas["Output"]), type };
      } else if (event === "call") {
        void answer(api, functions, JSON.parse(data) as Schemas["Call"], ended.signal);
      } else if (event === "error") {
        const problem = JSON.parse(data) as Schemas["Problem"];
        throw new CellarError(problem.code, problem.detail);
      } else if (event === "result") {
        yield { type: "result", result: JSON.parse(data) as Result };
      }
    }
  } finally {
    ended.abort();
  }
}

export async function finish(outputs: AsyncIterable<Output>, listeners: Listeners): Promise<Result> {
  let result: Result | undefined;
  for await (const output of outputs) {
    if (output.type === "result") {
      result = output.result; // reading on to the end keeps the connection for the next call
    } else if (output.type === "stdout") {
      await listeners.onStdout?.(output.text ?? "");
    } else if (output.type === "stderr") {
      await listeners.onStderr?.(output.text ?? "");
    } else if (output.display) {
      await listeners.onDisplay?.(output.display);
    }
  }
  if (!result) {
    throw new CellarError("unreachable", "the server hung up before the result: the code may have run");
  }
  return result;
}

async function answer(api: API, functions: HostFunctions, call: Schemas["Call"], signal: AbortSignal): Promise<void> {
  const send = (body: Schemas["Answer"]) => api.POST("/v1/calls/{call}", { params: { path: { call: call.id } }, body });
  try {
    const found = Object.hasOwn(functions, call.name) ? functions[call.name] : undefined;
    if (!found) {
      throw new Error(`the client that runs this cell was not given a function named ${call.name}`);
    }
    const result = (await found.run(call.arguments as Record<string, unknown>, { signal })) ?? null;
    JSON.stringify(result, refuseWhatJSONLoses);
    await send({ result });
  } catch (error) {
    // The function failed, or its value is not JSON or is too large. If this fails too, the cell's result says why.
    const message = hasCode(error, "too_large")
      ? `${call.name} returned over 4 MiB of JSON: ask for less`
      : describe(error);
    await send({ error: message.slice(0, MAX_ERROR_LENGTH) }).catch(() => undefined);
  }
}

function refuseWhatJSONLoses(_key: string, value: unknown): unknown {
  if (value instanceof Map || value instanceof Set || (typeof value === "number" && !Number.isFinite(value))) {
    throw new TypeError("the result has NaN, an infinity, a Map or a Set, which JSON lacks");
  }
  return value;
}

function describe(error: unknown): string {
  const isPlain = typeof error === "object" && error !== null && !(error instanceof Error) && "message" in error;
  try {
    return String(isPlain ? error.message : error);
  } catch {
    return "it threw a value that cannot be shown";
  }
}
