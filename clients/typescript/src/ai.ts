/** Tools for Vercel's AI SDK. */
import { jsonSchema, type Tool, tool } from "ai";
import sdk from "ai/package.json" with { type: "json" };

import { type AdapterOptions, attempt, FOR_MODEL, isImage, keyOf, open, type Outcome } from "./adapters.js";
import type { Cellar } from "./cellar.js";
import { body } from "./http.js";
import type { Sandbox } from "./sandbox.js";
import type { Result, Schemas } from "./types.js";

const MAX_IMAGES = 8;
const MAX_IMAGE_BYTES = 5 << 20;

export type { Outcome };

export type ToolOptions = AdapterOptions & {
  /** The conversation's id. Whoever can choose it can reach its sandbox. */
  conversation: string;
  /** Whether the model sees charts, as it does by default. */
  showImages?: boolean;
};

export interface CellarTools {
  tools: { run_python: Tool<{ code: string }, Outcome>; run_shell?: Tool<{ command: string }, Outcome> };
  /** Returns the conversation's sandbox, to move files or to kill it. */
  sandbox(): Promise<Sandbox>;
}

type ModelOutput = Awaited<ReturnType<NonNullable<Tool["toModelOutput"]>>>;

/** Returns one conversation's tools. It asks the server for their descriptions. */
export async function cellarTools(cellar: Cellar, all: ToolOptions): Promise<CellarTools> {
  const { conversation, showImages = true, ...options } = all;
  const names = ["ai", conversation];
  keyOf(options.namespace ?? "", names); // refuses a missing id now, and not in the model's first call
  const sandbox = () => open(cellar, names, options);

  // Only a sandbox can describe its own functions and limits. Otherwise none is made until code runs.
  const { tools: described } = await (options.functions || options.limits
    ? body(cellar.api.GET("/v1/sandboxes/{id}/tools", { params: { path: { id: (await sandbox()).id } } }))
    : body(cellar.api.GET("/v1/tools", { params: { query: { environment: options.environment } } })));

  function adapt<Name extends string>(
    { description, schema }: Schemas["ToolList"]["tools"][number],
    parameter: Name,
    run: (sandbox: Sandbox, source: string, signal?: AbortSignal) => Promise<Result>,
  ): Tool<Record<Name, string>, Outcome> {
    const property = (schema as { properties: Record<string, object> }).properties[parameter] ?? {};
    const input = { properties: { [parameter]: property }, required: [parameter], additionalProperties: false };
    return tool<Record<string, string>, Outcome, never>({
      description,
      inputSchema: jsonSchema({ type: "object", ...input }),
      execute: async (given, { abortSignal }) => {
        const source = given?.[parameter];
        return typeof source === "string"
          ? attempt(sandbox, (opened) => run(opened, source, abortSignal))
          : { status: "error", text: `Nothing was run: give a string named ${parameter}`, files: [] };
      },
      toModelOutput: ({ output }) => forModel(output, showImages),
    }) as unknown as Tool<Record<Name, string>, Outcome>;
  }

  const [python, shell] = ["run_python", "run_shell"].map((name) => described.find((each) => each.name === name));
  if (!python) {
    throw new Error("the server describes no run_python tool: check the URL");
  }
  const tools: CellarTools["tools"] = {
    run_python: adapt(python, "code", (opened, code, signal) => opened.run(code, { ...FOR_MODEL, signal })),
  };
  if (shell) {
    tools.run_shell = adapt(shell, "command", (opened, line, signal) => opened.shell(line, { ...FOR_MODEL, signal }));
  }
  return { tools, sandbox };
}

function forModel({ status, text, files }: Outcome, showImages: boolean): ModelOutput {
  const images = showImages ? files.filter((file) => file.displayed && isImage(file)) : [];
  if (images.length === 0) {
    return { type: status === "ok" ? "text" : "error-text", value: text };
  }
  const shown = images.filter((image) => image.size <= MAX_IMAGE_BYTES).slice(0, MAX_IMAGES);
  if (shown.length < images.length) {
    text += `\n${images.length - shown.length} images are left out: show at most ${MAX_IMAGES}, of up to 5 MiB each.`;
  }
  const parts = shown.map(({ mimeType: mediaType, base64: data = "" }) =>
    sdk.version.startsWith("6.")
      ? ({ type: "image-data", mediaType, data } as const)
      : ({ type: "file", mediaType, data: { type: "data", data } } as const),
  );
  return { type: "content", value: [{ type: "text", text }, ...parts] };
}
