// What the frameworks' adapters share: running what a model wrote, and handing over what it made.
import { createHash } from "node:crypto";

import { type Cellar, checkKey } from "./cellar.js";
import { GONE, hasCode } from "./errors.js";
import type { Sandbox } from "./sandbox.js";
import type { Result, SandboxOptions } from "./types.js";

const MAX_KEY_BYTES = 512;
const SIGNATURES = new Map([
  ["image/png", "iVBORw"],
  ["image/jpeg", "/9j/"],
  ["image/gif", "R0lGOD"],
  ["image/webp", "UklGR"],
]);
const EXTENSIONS = new Map([
  ["image/svg+xml", "svg"],
  ["text/html", "html"],
  ["text/markdown", "md"],
  ["text/latex", "tex"],
  ["application/javascript", "js"],
]);

export type AdapterOptions = Omit<SandboxOptions, "key"> & {
  /** Applications that share a server and a token each need their own. */
  namespace?: string;
};

/** An ADK session. */
export interface Conversation {
  appName: string;
  userId: string;
  sessionId: string;
}

/** A file that a call wrote, or one form of a display. Sandboxed code made it: sanitise HTML and SVG. */
export interface OutputFile {
  name: string;
  mimeType: string;
  size: number;
  /** Whether it was displayed, and not written. */
  displayed: boolean;
  /** Missing beyond the limit `file_contents_bytes`: read such a file from the sandbox. */
  base64?: string;
}

export interface Outcome {
  /** The result's, or "unavailable" if the server or the sandbox failed, and not the code. */
  status: Result["status"] | "unavailable";
  /** For the model. */
  text: string;
  files: OutputFile[];
}

export const FOR_MODEL = { for_model: true, file_contents: true };

/** Finds a conversation's sandbox by key. Only the server remembers it, so several processes can serve one chat. */
export function open(
  cellar: Cellar,
  names: string[],
  { namespace = "", ...options }: AdapterOptions,
): Promise<Sandbox> {
  return cellar.sandbox({ ...options, key: keyOf(namespace, names) });
}

export function keyOf(namespace: string, names: string[]): string {
  names.forEach(checkKey);
  const key = [namespace, ...names].map(encodeURIComponent).join("/");
  return key.length <= MAX_KEY_BYTES ? key : createHash("sha256").update(key).digest("hex");
}

/** The model's mistakes, and a server that is down or full, come back as outcomes and do not end the run. */
export async function attempt(
  opening: () => Promise<Sandbox>,
  run: (sandbox: Sandbox) => Promise<Result>,
): Promise<Outcome> {
  let sandbox: Sandbox | undefined;
  try {
    sandbox = await opening();
    const result = await run(sandbox);
    return { status: result.status, text: result.model_text ?? "", files: outputs(result) };
  } catch (error) {
    if (hasCode(error, "unreachable", "shutting_down", "full", ...GONE)) {
      const fate = sandbox ? "The code may have run" : "Nothing was run";
      const text = `The sandbox is unavailable, through no fault of the code: ${error.message}. ${fate}.`;
      return { status: "unavailable", text, files: [] };
    }
    if (sandbox && hasCode(error, "invalid", "too_large", "unsupported")) {
      return { status: "error", text: `Nothing was run: ${error.message}`, files: [] };
    }
    throw error;
  }
}

/** A provider refuses a whole conversation over one mislabelled image. */
export function isImage({ mimeType, base64 }: Pick<OutputFile, "mimeType" | "base64">): boolean {
  const signature = SIGNATURES.get(mimeType);
  return signature !== undefined && base64 !== undefined && base64.startsWith(signature);
}

/** Gives each form of each display but plain text, and then the files that were written. */
function outputs(result: Result): OutputFile[] {
  const files: OutputFile[] = [];
  for (const [mimeType, form] of (result.displays ?? []).flatMap(Object.entries) as [string, unknown][]) {
    if (mimeType === "text/plain") {
      continue;
    }
    const isBinary = SIGNATURES.has(mimeType) || mimeType === "application/pdf";
    const isJSON = typeof form !== "string" || mimeType.endsWith("json");
    const content = isJSON ? Buffer.from(JSON.stringify(form)) : Buffer.from(form, isBinary ? "base64" : "utf8");
    const extension = isBinary ? mimeType.split("/")[1] : (EXTENSIONS.get(mimeType) ?? (isJSON ? "json" : "txt"));
    const name = `${SIGNATURES.has(mimeType) ? "image" : "display"}_${result.cell ?? 0}_${files.length + 1}.${extension}`;
    files.push({ name, mimeType, size: content.length, displayed: true, base64: content.toString("base64") });
  }
  for (const { path, mime_type, size, content } of result.files ?? []) {
    files.push({
      name: path,
      mimeType: mime_type ?? "application/octet-stream",
      size,
      displayed: false,
      base64: content,
    });
  }
  return files;
}
