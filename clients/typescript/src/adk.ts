// What the executors for the two ADKs share.
import { createHash } from "node:crypto";
import { posix } from "node:path";

import { type AdapterOptions, attempt, type Conversation, open } from "./adapters.js";
import type { Cellar } from "./cellar.js";
import { hasCode } from "./errors.js";
import type { Sandbox } from "./sandbox.js";
import type { Result } from "./types.js";

// Holds an empty file for each input that has been written. It is in the sandbox so that it ends
// with the sandbox, and so that every process that serves the session sees it.
const RECEIPTS = "/tmp/.adk-inputs";

export const CODE_FENCES: [string, string][] = [
  ["```python\n", "\n```"],
  ["```tool_code\n", "\n```"],
];
export const RESULT_FENCE: [string, string] = ["```tool_output\n", "\n```"];

/** The sandbox's options, or a function that gives one session's. */
export type SessionOptions = AdapterOptions | ((conversation: Conversation) => AdapterOptions);

interface Session {
  appName: string;
  userId: string;
  id: string;
  events: {
    id: string;
    author?: string;
    content?: { parts?: { inlineData?: { displayName?: string; data?: string } }[] };
  }[];
}

export interface Input {
  name: string;
  content: Buffer;
  /** The event that brought it: the same file in a later one is written again. */
  event?: string;
}

interface Execution {
  stdout: string;
  stderr: string;
  outputFiles: { name: string; content: string; mimeType: string }[];
}

/** One sandbox for each app, user and session. */
export class Sessions {
  readonly #cellar: Cellar;
  readonly #framework: string;
  readonly #options: SessionOptions;

  constructor(cellar: Cellar, framework: string, options: SessionOptions) {
    this.#cellar = cellar;
    this.#framework = framework;
    this.#options = options;
  }

  open(conversation: Conversation): Promise<Sandbox> {
    const options = typeof this.#options === "function" ? this.#options(conversation) : this.#options;
    const { appName, userId, sessionId } = conversation;
    return open(this.#cellar, [this.#framework, appName, userId, sessionId], options);
  }

  async execute(session: Session, inputs: Input[], run: (sandbox: Sandbox) => Promise<Result>): Promise<Execution> {
    const notes: string[] = [];
    const outcome = await attempt(
      () => this.open({ appName: session.appName, userId: session.userId, sessionId: session.id }),
      async (sandbox) => {
        notes.push(...(await writeNew(sandbox, [...inputs, ...attachments(session)])));
        return run(sandbox);
      },
    );
    // ADK puts the text in a fence as it is. Any stderr counts as a failure and hides stdout.
    const text = [...notes, outcome.text].join("\n").replace(/`(?=``)/g, "`\u200b");
    return {
      stdout: outcome.status === "ok" ? text : "",
      stderr: outcome.status === "ok" ? "" : text,
      outputFiles: outcome.files.flatMap(({ name, mimeType, base64: content }) =>
        // A name that starts with "user:" would reach all of the user's sessions.
        content === undefined ? [] : [{ name: name.replace(/[:\\`\p{Cc}]/gu, "_"), mimeType, content }],
      ),
    };
  }
}

/** Returns the user's latest attachment of each name. */
function attachments(session: Session): Input[] {
  const latest = new Map<string, Input>();
  for (const event of session.events.filter(({ author }) => author === "user")) {
    for (const { inlineData } of event.content?.parts ?? []) {
      const name = posix.basename(inlineData?.displayName?.replaceAll("\\", "/") ?? "");
      if (inlineData?.data !== undefined && !["", ".", ".."].includes(name)) {
        latest.set(name, { name, content: Buffer.from(inlineData.data, "base64"), event: event.id });
      }
    }
  }
  return [...latest.values()];
}

/**
 * Writes each file once: all of them come with every call, and the code may have changed some.
 * Returns a line for each that failed. The code must still run, as only it can make room.
 */
async function writeNew(sandbox: Sandbox, inputs: Input[]): Promise<string[]> {
  const notes: string[] = [];
  const written = inputs.length ? await sandbox.listFiles(RECEIPTS).catch(() => []) : [];
  for (const { name, content, event = "" } of inputs) {
    const receipt = `${RECEIPTS}/${createHash("sha256").update(`${event}\0${name}\0`).update(content).digest("hex")}`;
    if (written.some(({ path }) => path === receipt)) {
      continue;
    }
    try {
      await sandbox.writeFile(name, content);
      await sandbox.writeFile(receipt, "");
    } catch (error) {
      if (!hasCode(error, "invalid", "too_large", "disk_full", "file_exists", "file_not_found", "file_permission")) {
        throw error;
      }
      notes.push(`The attachment ${JSON.stringify(name)} could not be written: ${error.message}`);
    }
  }
  return notes;
}
