/** A code executor for `@iqai/adk`. */
import {
  BaseCodeExecutor,
  type CodeExecutionInput,
  type CodeExecutionResult,
  contentRequestProcessor,
  Event,
  type InvocationContext,
  LlmRequest,
} from "@iqai/adk";

import { type Conversation, FOR_MODEL } from "./adapters.js";
import { CODE_FENCES, RESULT_FENCE, type SessionOptions, Sessions } from "./adk.js";
import type { Cellar } from "./cellar.js";
import type { Sandbox } from "./sandbox.js";

/** Runs a model's Python blocks, in one sandbox for each app, user and session. */
export class CellarCodeExecutor extends BaseCodeExecutor {
  readonly #sessions: Sessions;

  constructor(
    cellar: Cellar,
    options: SessionOptions = {},
    { errorRetryAttempts }: { errorRetryAttempts?: number } = {},
  ) {
    // ADK's own fences have one backtick, which no model writes.
    super({
      stateful: true,
      errorRetryAttempts,
      codeBlockDelimiters: CODE_FENCES,
      executionResultDelimiters: RESULT_FENCE,
    });
    this.#sessions = new Sessions(cellar, "iqai-adk", options);
  }

  /** Returns a session's sandbox, to move files or to kill it. */
  sandbox(conversation: Conversation): Promise<Sandbox> {
    return this.#sessions.open(conversation);
  }

  override async executeCode(context: InvocationContext, input: CodeExecutionInput): Promise<CodeExecutionResult> {
    const inputs = input.inputFiles.map(({ name, content }) => ({ name, content: Buffer.from(content, "base64") }));
    const result = await this.#sessions.execute(context.session, inputs, (sandbox) =>
      sandbox.run(input.code, FOR_MODEL),
    );
    if (await hidesResults(context)) {
      const say = (role: string, text: string) =>
        context.sessionService.appendEvent(context.session, event(context, role, { text }));
      if (!context.session.events.at(-1)?.content?.parts?.some((part) => part.text)) {
        await say("model", "```python\n" + input.code + "\n```");
      }
      await say("user", RESULT_FENCE.join(result.stderr || result.stdout));
    }
    return result;
  }
}

type Part = NonNullable<NonNullable<Event["content"]>["parts"]>[number];

function event({ invocationId, branch, agent }: InvocationContext, role: string, part: Part): Event {
  return new Event({ invocationId, branch, author: agent.name, content: { role, parts: [part] } });
}

/** Some releases, such as 0.5.9, show the model no event that lacks text, and so no result. It then needs one in text. */
async function hidesResults(context: InvocationContext): Promise<boolean> {
  const session = { ...context.session, events: [event(context, "model", { codeExecutionResult: { output: "1" } })] };
  const request = new LlmRequest();
  await contentRequestProcessor
    .runAsync(Object.create(context, { session: { value: session } }) as InvocationContext, request)
    .next();
  return !request.contents?.length;
}
