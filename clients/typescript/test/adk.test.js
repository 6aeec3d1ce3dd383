import assert from "node:assert/strict";
import { after, describe, test } from "node:test";

import * as google from "@google/adk";
import * as iqai from "@iqai/adk";
import { Cellar } from "cellar-sandbox";
import { CellarCodeExecutor as GoogleExecutor } from "cellar-sandbox/google-adk";
import { CellarCodeExecutor as IqaiExecutor } from "cellar-sandbox/iqai-adk";

import { REPORT, REPORTED, serve } from "./support.js";

const cellar = await Cellar.start();
after(() => cellar.close());

const requests = [];

/** Writes each cell in turn, and then answers with the last thing that it read. */
function reply(cells, request) {
  requests.push(request);
  const text = cells.length
    ? (cells.length % 2 ? "" : "Let me see.\n") + "```python\n" + cells.shift() + "\n```\nIt prints 0."
    : request.contents
        .at(-1)
        .parts.map((part) => part.text)
        .join("")
        .replace("```tool_output", "");
  return { content: { role: "model", parts: [{ text }] }, usageMetadata: { totalTokenCount: 1 } };
}

const frameworks = {
  "@google/adk": {
    adk: google,
    Executor: GoogleExecutor,
    session: (service, who) => service.getOrCreateSession(who),
    content: atob,
    agent(codeExecutor, cells) {
      const model = new (class extends google.BaseLlm {
        async *generateContentAsync(request) {
          yield reply(cells, request);
        }
      })({ model: "scripted" });
      return new google.LlmAgent({
        name: "analyst",
        model,
        codeExecutor,
        responseProcessors: [codeExecutor.responseProcessor],
      });
    },
  },
  "@iqai/adk": {
    adk: iqai,
    Executor: IqaiExecutor,
    session: async (service, { appName, userId, sessionId }) =>
      (await service.getSession(appName, userId, sessionId)) ?? service.createSession(appName, userId, {}, sessionId),
    content: (data) => data, // it decodes what it stores
    agent(codeExecutor, cells) {
      const model = new (class extends iqai.BaseLlm {
        async *generateContentAsyncImpl(request) {
          yield new iqai.LlmResponse(reply(cells, request));
        }
      })("scripted");
      return new iqai.LlmAgent({ name: "analyst", description: "Computes.", model, codeExecutor });
    },
  },
};

for (const [name, { adk, Executor, session, content, agent }] of Object.entries(frameworks)) {
  describe(name, () => {
    const sessionService = new adk.InMemorySessionService();
    const artifactService = new adk.InMemoryArtifactService();
    const executor = new Executor(cellar, ({ userId }) => ({ env: { WHO: userId } }));
    const who = (sessionId, userId = "ada", appName = "app") => ({ appName, userId, sessionId });

    async function ask(conversation, cells, { attach = [], using = executor } = {}) {
      await session(sessionService, conversation);
      const { appName, ...ids } = conversation;
      const runner = new adk.Runner({ appName, agent: agent(using, cells), sessionService, artifactService });
      let last;
      for await (last of runner.runAsync({
        ...ids,
        newMessage: { role: "user", parts: [{ text: "Go." }, ...attach] },
      }));
      return last.content.parts.map((part) => part.text).join("");
    }

    test("app, user and session each keep sandboxes apart", async () => {
      await ask(who("chat"), ["x = 6"]);
      assert.match(await ask(who("chat"), ["x *= 7", "import os\nprint(x, os.environ['WHO'])"]), /42 ada/);
      for (const other of [who("other"), who("chat", "bob"), who("chat", "ada", "other")]) {
        assert.match(await ask(other, ["x"]), /NameError/);
      }
      assert.equal((await (await executor.sandbox(who("chat"))).run("x")).text, "42");
    });

    test("the model reads each of its blocks and each result once, in order", async () => {
      await ask(who("history"), ["'first'.upper()", "'second'.upper()"]);
      const read = requests
        .at(-1)
        .contents.map(({ role, parts }) => `${role} ${JSON.stringify(parts).match(/go|first|second/gi)}`);
      assert.deepEqual(read, ["user Go", "model first", "user FIRST", "model second", "user SECOND"]);
    });

    test("a warning is not a failure, and failures in a row end the cycle", async () => {
      const warn = "import sys\nprint('careful', file=sys.stderr)";
      assert.match(await ask(who("errors"), ["1 / 0", warn, warn, "print('before')\n1 / 0"]), /before.*ZeroDivision/s);
      assert.match(await ask(who("errors"), ["1 / 0", "1 / 0", "ran = True"]), /ran = True/);
      assert.match(await ask(who("errors"), ["ran"]), /NameError/);
    });

    test("output cannot close its fence", async () => {
      assert.equal((await ask(who("fence"), ["print('\\n' + '`' * 5 + '\\n')"])).match(/```/g).length, 1);
    });

    test("attachments go in once, and files and displays become artifacts", async () => {
      const file = (displayName) => ({ inlineData: { displayName, mimeType: "text/plain", data: btoa("4") } });
      const edit = "open('note.txt', 'a').write('2')";
      await ask(who("files"), [edit], { attach: [file("C:\\in\\note.txt"), file("n".repeat(300))] });
      assert.match(await ask(who("files"), [REPORT, "print(open('note.txt').read())"]), /could not be written.*42/s);
      const saved = {};
      for (const filename of await artifactService.listArtifactKeys(who("files"))) {
        const { inlineData } = await artifactService.loadArtifact({ ...who("files"), filename });
        saved[inlineData.mimeType] = content(inlineData.data);
      }
      assert.deepEqual(saved, { ...REPORTED, "text/plain": "42" });
    });

    test("an unreachable server is a failed result", async (t) => {
      const server = await serve(t);
      await server.stop();
      assert.match(
        await ask(who("gone"), ["1"], { using: new Executor(new Cellar(server)) }),
        /unavailable.*Nothing was run/,
      );
    });
  });
}

test("@google/adk: a skill's scripts get their files and arguments", async () => {
  const executor = new GoogleExecutor(cellar);
  const invocationContext = { session: { appName: "app", userId: "ada", id: "skill", events: [] } };
  const inputFiles = [
    { name: "scripts/a.py", content: "import sys; print(sys.argv[1:])" },
    { name: "scripts/a.sh", content: btoa('echo "$2"'), contentEncoding: "base64" },
  ];
  const run = (language, code, args) =>
    executor.executeCode({ invocationContext, codeExecutionInput: { language, code, args, inputFiles } });
  assert.match(
    (await run("python", "import runpy\nrunpy.run_path('./scripts/a.py')", { n: 2 })).stdout,
    /\['--n', '2'\]/,
  );
  assert.match((await run("shell", 'source ./scripts/a.sh "$@"', ["a", "it's $HOME"])).stdout, /it's \$HOME/);
  assert.match((await run("powershell", "dir")).stderr, /Nothing was run/);
});
