/** A code executor for `@google/adk`. */
import {
  BaseCodeExecutor,
  BaseLlmResponseProcessor,
  type CodeExecutionInput,
  CodeExecutionLanguage,
  type CodeExecutionResult,
  createEvent,
  createEventActions,
  type Event,
  type ExecuteCodeParams,
  FileContentEncoding,
  type InvocationContext,
  type LlmResponse,
} from "@google/adk";

import { type Conversation, FOR_MODEL } from "./adapters.js";
import { CODE_FENCES, type SessionOptions, Sessions } from "./adk.js";
import type { Cellar } from "./cellar.js";
import type { Sandbox } from "./sandbox.js";

type Part = NonNullable<NonNullable<Event["content"]>["parts"]>[number];

/** Runs a model's Python blocks and a skill's scripts, in one sandbox for each app, user and session. */
export class CellarCodeExecutor extends BaseCodeExecutor {
  override stateful = true;
  override codeBlockDelimiters = [...CODE_FENCES];
  /** Give this to the agent too, in `responseProcessors`: by itself, ADK runs no code block. */
  readonly responseProcessor: BaseLlmResponseProcessor = new CodeBlocks(this);
  readonly #sessions: Sessions;

  constructor(
    cellar: Cellar,
    options: SessionOptions = {},
    { errorRetryAttempts }: { errorRetryAttempts?: number } = {},
  ) {
    super();
    this.errorRetryAttempts = errorRetryAttempts ?? this.errorRetryAttempts;
    this.#sessions = new Sessions(cellar, "google-adk", options);
  }

  /** Returns a session's sandbox, to move files or to kill it. */
  sandbox(conversation: Conversation): Promise<Sandbox> {
    return this.#sessions.open(conversation);
  }

  override async executeCode({
    invocationContext,
    codeExecutionInput,
  }: ExecuteCodeParams): Promise<CodeExecutionResult> {
    const { code, language, args, inputFiles } = codeExecutionInput;
    const program = PROGRAMS.get(language);
    if (!program) {
      return { stdout: "", stderr: `Nothing was run: write Python or shell, and not ${language}`, outputFiles: [] };
    }
    const inputs = inputFiles.map((file) => ({
      name: file.name,
      content: Buffer.from(file.content, file.contentEncoding),
    }));
    const options = { ...FOR_MODEL, signal: invocationContext.abortSignal };
    const result = await this.#sessions.execute(invocationContext.session, inputs, (sandbox) =>
      language === CodeExecutionLanguage.PYTHON && !args
        ? sandbox.run(code, options)
        : sandbox.shell([...program(code), ...argumentsOf(args)].map(quote).join(" "), options),
    );
    const contentEncoding = FileContentEncoding.BASE64;
    return { ...result, outputFiles: result.outputFiles.map((file) => ({ ...file, contentEncoding })) };
  }
}

const PROGRAMS = new Map<CodeExecutionLanguage, (code: string) => string[]>([
  [CodeExecutionLanguage.PYTHON, (code) => ["python3", "-c", code]],
  [CodeExecutionLanguage.SHELL, (code) => ["bash", "-c", code, "bash"]],
]);

function argumentsOf(args: CodeExecutionInput["args"] = []): string[] {
  return Array.isArray(args) ? args : Object.entries(args).flatMap(([name, value]) => [`--${name}`, String(value)]);
}

function quote(word: string): string {
  return `'${String(word).replaceAll("'", "'\\''")}'`;
}

/** Runs a reply's first code block. ADK 2.0 does not export its own such step, which also loses the output. */
class CodeBlocks extends BaseLlmResponseProcessor {
  readonly #executor: CellarCodeExecutor;

  constructor(executor: CellarCodeExecutor) {
    super();
    this.#executor = executor;
  }

  override async *runAsync(context: InvocationContext, response: LlmResponse): AsyncGenerator<Event, void, void> {
    const parts = response.content?.parts ?? [];
    if (
      response.partial ||
      parts.some((part) => part.functionCall) ||
      failures(context) >= this.#executor.errorRetryAttempts
    ) {
      return;
    }
    const text = parts.map((part) => (part.thought ? "" : (part.text ?? ""))).join("");
    const block = firstBlock(text, this.#executor.codeBlockDelimiters);
    if (!block) {
      return;
    }
    const { invocationId, branch } = context;
    const event = (parts: Part[], more: Partial<Event>) =>
      createEvent({ invocationId, branch, author: context.agent?.name, content: { role: "model", parts }, ...more });
    const executableCode = { code: block.code, language: "PYTHON" } as Part["executableCode"];
    yield event([...(block.before ? [{ text: block.before }] : []), { executableCode }], {
      usageMetadata: response.usageMetadata,
    });
    // With either of these left, ADK would end the run after this step.
    response.content = response.usageMetadata = undefined;

    const { stdout, stderr, outputFiles } = await this.#executor.executeCode({
      invocationContext: context,
      codeExecutionInput: { code: block.code, language: CodeExecutionLanguage.PYTHON, inputFiles: [] },
    });
    const actions = createEventActions();
    for (const { name: filename, content: data, mimeType } of outputFiles) {
      const version = await context.artifactService?.saveArtifact({
        filename,
        artifact: { inlineData: { data, mimeType } },
      });
      if (version !== undefined) {
        actions.artifactDelta[filename] = version;
      }
    }
    const outcome = stderr ? "OUTCOME_FAILED" : "OUTCOME_OK";
    yield event([{ codeExecutionResult: { outcome, output: stderr || stdout } as Part["codeExecutionResult"] }], {
      actions,
    });
  }
}

function firstBlock(text: string, fences: [string, string][]): { before: string; code: string } | undefined {
  const [first] = fences
    .map(([opener, closer]) => ({ start: text.indexOf(opener), opener, closer }))
    .filter(({ start }) => start >= 0)
    .sort((a, b) => a.start - b.start);
  if (!first) {
    return undefined;
  }
  const from = first.start + first.opener.length;
  const end = text.indexOf(first.closer, from);
  return end > from ? { before: text.slice(0, first.start), code: text.slice(from, end) } : undefined;
}

/** Counts this invocation's failures since its last success. */
function failures({ session, invocationId }: InvocationContext): number {
  const failed = session.events
    .filter((event) => event.invocationId === invocationId)
    .flatMap((event) => event.content?.parts?.at(-1)?.codeExecutionResult ?? [])
    .map(({ outcome }) => String(outcome) !== "OUTCOME_OK");
  return failed.length - 1 - failed.lastIndexOf(false);
}
