import assert from "node:assert/strict";
import { after, test } from "node:test";

import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { Cellar } from "cellar-sandbox";
import { cellarTools } from "cellar-sandbox/ai";

import { REPORT, REPORTED, serve } from "./support.js";

const cellar = await Cellar.start();
after(() => cellar.close());

/** Has a model make one call, and gives what it read and what the application got. */
async function ask({ tools }, input, toolName = "run_python") {
  const replies = [
    [{ type: "tool-call", toolCallId: "a", toolName, input: JSON.stringify(input) }, "tool-calls"],
    [{ type: "text", text: "Done." }, "stop"],
  ];
  const model = new MockLanguageModelV3({
    doGenerate: async () => {
      const [part, unified] = replies.shift();
      return { content: [part], finishReason: { unified }, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
    },
  });
  const { steps, text } = await generateText({ model, tools, prompt: "Go.", stopWhen: stepCountIs(3) });
  assert.equal(text, "Done.");
  const { prompt, tools: described } = model.doGenerateCalls[1];
  return { read: prompt.at(-1).content[0].output, got: steps[0].toolResults[0].output, described };
}

test("each conversation has its own sandbox, made when code first runs", async () => {
  const of = (conversation, namespace) => cellarTools(cellar, { conversation, namespace, env: { WHO: conversation } });
  const ada = await of("ada");
  assert.deepEqual(await cellar.list(), []);
  await ask(ada, { code: "x = 6" });
  assert.match((await ask(await of("ada"), { code: "x * 7" })).read.value, /42/);
  for (const other of [await of("bob"), await of("ada", "another application"), await of("long".repeat(200))]) {
    const { read, got } = await ask(other, { code: "x" });
    assert.deepEqual([read.type, got.status], ["error-text", "error"]);
    assert.match(read.value, /NameError/);
  }
  await (await ada.sandbox()).writeFile("note", "hello");
  assert.match((await ask(ada, { command: "cat note; echo , $WHO" }, "run_shell")).read.value, /hello, ada/);
  await assert.rejects(of(undefined), /names the conversation/);
});

test("the model sees pictures, and the application gets every file and display", async () => {
  const { read, got } = await ask(await cellarTools(cellar, { conversation: "report" }), { code: REPORT });
  assert.deepEqual(Object.fromEntries(got.files.map((file) => [file.mimeType, atob(file.base64)])), REPORTED);
  assert.deepEqual(
    read.value.map((part) => part.mediaType ?? part.type),
    ["text", "image/png"],
  );
  const blind = await cellarTools(cellar, { conversation: "report", showImages: false });
  assert.equal((await ask(blind, { code: REPORT })).read.type, "text");
  const many = await ask(await cellarTools(cellar, { conversation: "report" }), { code: "display(*[Picture()] * 10)" });
  assert.equal(many.read.value.length, 9);
  assert.match(many.read.value[0].text, /2 images are left out/);
});

test("the model is told of host functions, and of its own mistakes", async () => {
  const functions = { secret_number: { description: "Gives it.", run: () => 42 } };
  const tools = await cellarTools(cellar, { conversation: "host", functions, limits: { code_bytes: 100 } });
  const { read, described } = await ask(tools, { code: "secret_number()" });
  assert.match(described[0].description, /secret_number/);
  assert.match(read.value, /42/);
  for (const input of [{}, { code: 5 }, { code: "#".repeat(101) }]) {
    assert.match((await ask(tools, input)).read.value, /Nothing was run/);
  }
});

test("an unreachable server is a tool error", async (t) => {
  const server = await serve(t);
  const tools = await cellarTools(new Cellar(server), { conversation: "t" });
  await server.stop();
  const { read, got } = await ask(tools, { code: "1" });
  assert.deepEqual([read.type, got.status], ["error-text", "unavailable"]);
});
