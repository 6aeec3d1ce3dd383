import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createReadStream, mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { after, test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { Cellar } from "cellar-sandbox";

import { serve, waitFor } from "./support.js";

const cellar = await Cellar.start();
after(() => cellar.close());

const FOREVER = "import time\nprint('started')\ntime.sleep(1000)";

test("cells keep their variables, and failures are results", async () => {
  const sandbox = await cellar.sandbox({ env: { WHO: "ada" }, metadata: { a: "b" } });
  await sandbox.run("x = 6");
  assert.equal((await sandbox.run("x * 7")).text, "42");
  const { cpu_ms, peak_memory_bytes } = await sandbox.run("len(b'x' * (64 << 20))");
  assert.ok(cpu_ms > 0 && peak_memory_bytes > 0);
  assert.equal((await sandbox.run("1 / 0")).error.name, "ZeroDivisionError");
  assert.equal((await sandbox.run("x", { kernel: "other" })).error.name, "NameError");
  assert.equal((await sandbox.run(FOREVER, { timeout_seconds: 0.2 })).status, "timeout");
  const { stdout, exit_code } = await sandbox.shell("echo $WHO $(cat) $PWD; exit 3", { stdin: "in", dir: "/tmp" });
  assert.deepEqual([stdout, exit_code], ["ada in /tmp\n", 3]);
  assert.deepEqual((await sandbox.info()).metadata, { a: "b" });
  assert.equal((await sandbox.renew({ ttl_seconds: 99 })).limits.ttl_seconds, 99);
  await sandbox.reset();
  assert.equal((await sandbox.run("x")).error.name, "NameError");
  await sandbox[Symbol.asyncDispose]();
  await sandbox.kill();
  await assert.rejects(sandbox.run("1"), { name: "CellarError", code: "not_found" });
});

test("a watch gives what a cell of another language changes", async () => {
  const sandbox = await cellar.sandbox();
  const watch = await sandbox.watch(".", { recursive: true });
  await sandbox.run("mkdir made", { language: "bash" });
  assert.deepEqual(await watch.changes({ wait_seconds: 60 }), [{ type: "create", path: "made" }]);
  await watch.close();
  await assert.rejects(watch.changes(), /no such watch/);
  await watch[Symbol.asyncDispose]();
  await sandbox.kill();
});

test("a key finds its sandbox, and a missing key is refused", async () => {
  const { id } = await cellar.sandbox({ key: "a/b é" });
  assert.equal((await cellar.sandbox({ key: "a/b é" })).id, id);
  assert.notEqual((await cellar.sandbox({ key: "other" })).id, id);
  assert.equal((await cellar.connect(id)).id, id);
  assert.deepEqual(
    (await cellar.list({ key: "a/b é" })).map((info) => info.id),
    [id],
  );
  for (const key of [undefined, "", 7, "\ud800"]) {
    await assert.rejects(cellar.sandbox({ key }), /names the conversation/);
    await assert.rejects(cellar.list({ key }), /names the conversation/);
  }
  await assert.rejects(cellar.sandbox({ ttl: 5 }), { code: "invalid", message: /ttl/ });
});

test("output comes while the cell runs, whole", async () => {
  const sandbox = await cellar.sandbox();
  const heard = { stdout: "", stderr: "", displays: [] };
  const code = `import os, sys, time
print('é😀\\u2028\\r' * 100_000)
while not os.path.exists('heard'): time.sleep(0.01)
print('warned', file=sys.stderr)
display({'text/html': 'x' * 20_000_000}, raw=True)
7`;
  const result = await sandbox.run(code, {
    onStdout: (text) => (heard.stdout += text).endsWith("\n") && sandbox.writeFile("heard", ""),
    onStderr: (text) => (heard.stderr += text),
    onDisplay: (display) => heard.displays.push(display),
  });
  assert.ok(heard.stdout === "é😀\u2028\r".repeat(100_000) + "\n");
  assert.equal(heard.stderr, "warned\n");
  assert.deepEqual([heard.displays[0]["text/html"].length, heard.displays[1]["text/plain"]], [20_000_000, "7"]);
  assert.equal(result.text, "7");
});

test("a cell can be stopped in four ways, and its variables stay", async () => {
  const sandbox = await cellar.sandbox({ limits: { timeout_seconds: 2000 } });
  await sandbox.run("x = 1");
  const controller = new AbortController();
  const aborted = sandbox.run(FOREVER, { signal: controller.signal, onStdout: () => controller.abort() });
  await assert.rejects(aborted, { name: "AbortError" });
  await assert.rejects(sandbox.run(FOREVER, { onStdout: () => Promise.reject(new RangeError()) }), RangeError);
  for await (const output of sandbox.stream(FOREVER)) {
    assert.equal(output.type, "stdout");
    break;
  }
  assert.equal((await sandbox.run(FOREVER, { onStdout: () => sandbox.interrupt() })).status, "cancelled");
  assert.equal((await sandbox.run("x")).text, "1");
});

test("a signal still aborts after a garbage collection", async () => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const sandbox = await cellar.sandbox();
  const controller = new AbortController();
  const onStdout = async () => {
    for (let round = 0; round < 3; round++) {
      await setImmediate();
      collect();
    }
    controller.abort();
    await sandbox.interrupt(); // so that a lost abort gives a result
  };
  await assert.rejects(sandbox.run(FOREVER, { signal: controller.signal, onStdout }), { name: "AbortError" });
});

test("a source that fails or is spent is not blamed on the server, and the older file stays", async () => {
  const sandbox = await cellar.sandbox();
  const source = Readable.from([Buffer.from("older")]);
  await sandbox.writeFile("a", source);
  await assert.rejects(sandbox.writeFile("a", source), TypeError);
  await assert.rejects(sandbox.writeFile("a", createReadStream(new URL("absent", import.meta.url))), {
    code: "ENOENT",
  });
  assert.equal(String(await sandbox.readFile("a")), "older");
});

test("files go in and out under any name", async () => {
  const sandbox = await cellar.sandbox();
  const bytes = randomBytes(3 << 20);
  for (const content of [bytes, new Blob([bytes]), new Blob([bytes]).stream(), Readable.from([bytes])]) {
    await sandbox.writeFile("in.bin", content);
    assert.ok(bytes.equals(await sandbox.readFile("in.bin")));
    await sandbox.removeFile("in.bin");
  }
  for (const name of [
    "a b?c#d%2Fe+f.txt",
    "données/日本.csv",
    "./dot",
    "/tmp/t",
    "/workspace/w",
    "...",
    "a\nb",
    "$&{id}",
  ]) {
    await sandbox.writeFile(name, name);
    assert.equal((await sandbox.shell('cat "$NAME"', { env: { NAME: name } })).stdout, name);
    assert.equal(String(await sandbox.readFile(name)), name);
  }
  await sandbox.writeFile("empty", "");
  await sandbox.makeDir("d/e");
  await sandbox.moveFile("empty", "d/empty");
  assert.equal((await sandbox.readFile("d/empty")).length, 0);
  assert.deepEqual(
    (await sandbox.listFiles("d")).map((file) => file.path),
    ["d/e", "d/empty"],
  );
  assert.equal((await sandbox.statFile("d/e")).type, "directory");
  await assert.rejects(sandbox.readFile("missing"), { code: "file_not_found" });
  await assert.rejects(sandbox.removeFile("../x"), { code: "invalid" });
  await assert.rejects(sandbox.writeFile("a", { some: "object" }), TypeError);
  for (const path of ["", ".", ".."]) {
    await assert.rejects(sandbox.removeFile(path), TypeError);
  }
});

test("no file's path ends in z, as Cloud Run keeps some such paths", async (t) => {
  const sandbox = await cellar.sandbox();
  const { mock } = t.mock.method(globalThis, "fetch");
  await sandbox.writeFile("a.gz", "packed");
  assert.equal(String(await sandbox.readFile("a.gz")), "packed");
  assert.deepEqual(
    mock.calls.map((call) => call.arguments[0].url.split("/").at(-1)),
    ["a.g%7A", "a.g%7A"],
  );
});

test("a sparse file is read only within the disk limit", async () => {
  const sandbox = await cellar.sandbox({ limits: { disk_bytes: 4 << 20 } });
  await sandbox.shell("truncate -s 4M fits; truncate -s 1T over");
  assert.equal((await sandbox.readFile("fits")).length, 4 << 20);
  await assert.rejects(sandbox.readFile("over"), { code: "too_large" });
});

test("host functions run here, at once, and their failures are exceptions", async () => {
  let waiting = 0;
  let signal;
  const functions = {
    price: {
      schema: { type: "object", properties: { item: { type: "string" } }, required: ["item"] },
      run: ({ item }) => ({ tea: 2.5 })[item] ?? Promise.reject(new Error(`no ${item}`)),
    },
    meet: { run: () => (waiting++, waitFor(() => waiting === 2)) },
    huge: { run: () => "x".repeat(5 << 20) },
    vast: { run: () => "x".repeat(9 << 20) },
    odd: { run: () => 1n },
    mute: { run: () => Promise.reject(Object.create(null)) },
    hang: { run: (_, call) => ((signal = call.signal), sandbox.interrupt(), once(signal, "abort")) },
  };
  const sandbox = await cellar.sandbox({ functions });
  assert.equal((await sandbox.run("price('tea') * 2")).text, "5.0");
  const both = "from concurrent.futures import ThreadPoolExecutor as Pool\nlist(Pool(2).map(lambda _: meet(), 'ab'))";
  assert.equal((await sandbox.run(both)).text, "[None, None]");
  const failures = {
    "price('jam')": /no jam/,
    "price(1)": /item/,
    "huge()": /4 MiB/,
    "vast()": /4 MiB/,
    "odd()": /BigInt/,
    "mute()": /cannot be shown/,
  };
  for (const [code, message] of Object.entries(failures)) {
    assert.match((await sandbox.run(code)).error.message, message);
  }
  assert.equal((await sandbox.run("hang()")).status, "cancelled");
  assert.ok(signal.aborted);
  assert.equal((await (await cellar.connect(sandbox.id, { functions })).run("price('tea')")).text, "2.5");
  assert.match((await (await cellar.connect(sandbox.id)).run("price('tea')")).error.message, /not given/);
  await assert.rejects(cellar.sandbox({ functions: { bare: () => 1 } }), /has no run/);
});

test("a host function's result is never changed to fit JSON", async () => {
  const odd = { run: () => ({ mean: NaN }) };
  const plain = { run: () => Promise.reject({ message: "no stock" }) };
  const sandbox = await cellar.sandbox({ functions: { odd, plain } });
  assert.match((await sandbox.run("odd()")).error.message, /NaN/);
  assert.match((await sandbox.run("plain()")).error.message, /no stock/);
});

test("snapshots, rollbacks, forks and pauses keep variables, files and host functions", async () => {
  const functions = { seven: { run: () => 7 } };
  const sandbox = await cellar.sandbox({ key: "saved", functions });
  await sandbox.run("x = 6; open('a', 'w').write('old')");
  const { id } = await sandbox.snapshot({ name: "before" });
  await sandbox.run("x = 0; open('a', 'w').write('new')");
  await sandbox.rollback("before");
  await sandbox.pause();
  assert.equal((await sandbox.info()).state, "paused");
  const copies = [...(await sandbox.fork(2)), await cellar.sandbox({ snapshot: id, functions })];
  for (const each of [sandbox, ...copies]) {
    assert.equal((await each.run("x *= seven()\nx, open('a').read()")).text, "(42, 'old')");
  }

  const second = await sandbox.snapshot();
  await cellar.deleteSnapshot(id);
  assert.deepEqual(
    (await cellar.listSnapshots()).map((snapshot) => snapshot.id),
    [second.id],
  );
  await assert.rejects(sandbox.rollback(id), { name: "CellarError" });
  await cellar.erase("saved");
  assert.deepEqual([await cellar.listSnapshots(), await cellar.list({ key: "saved" })], [[], []]);
});

test("with a state folder, a key's sandbox outlasts its private server", async (t) => {
  const stateDir = mkdtempSync(join(tmpdir(), "cellar-state-"));
  t.after(() => rmSync(stateDir, { recursive: true }));
  async function runOnce(code) {
    const server = await Cellar.start({ stateDir });
    return server
      .sandbox({ key: "chat" })
      .then((sandbox) => sandbox.run(code))
      .finally(() => server.close());
  }
  await runOnce("x = 6");
  assert.equal((await runOnce("x * 7")).text, "42");
});

test("a shared server's refusals have codes", async (t) => {
  const { url, token, stop } = await serve(t, "--max-sandboxes", "1");
  const shared = new Cellar({ url: url + "/", token });
  const sandbox = await shared.sandbox();
  assert.equal((await shared.api.GET("/v1/info")).data.tenant, "default");
  await assert.rejects(shared.sandbox(), (error) => error.code === "full" && error.retryAfter > 0);
  await assert.rejects(new Cellar({ url, token: "wrong" }).list(), { code: "unauthorized" });
  await stop();
  await assert.rejects(sandbox.run("1"), { code: "unreachable", message: /check that the server is running/ });
  assert.throws(() => new Cellar(), /CELLAR_URL/);
  assert.throws(() => new Cellar({ url: "localhost:8700", token }), /malformed/);
  assert.throws(() => new Cellar({ url, token: "a\nb" }), /CELLAR_TOKEN/);
});

test("an answer that is not Cellar's is named, and does not show the token", async (t) => {
  const paths = [];
  const other = createServer((request, response) => {
    paths.push(request.url);
    response.writeHead(Number(request.url.split("/")[1]), { "Content-Type": "text/html", Location: "/200/moved" });
    response.end(request.headers.authorization);
  }).listen(0, "127.0.0.1");
  t.after(() => other.close().closeAllConnections());
  await once(other, "listening");
  for (const status of [200, 307, 502]) {
    const wrong = new Cellar({ url: `http://127.0.0.1:${other.address().port}/${status}`, token: "secret" });
    await assert.rejects(wrong.sandbox(), (error) => error.code === "unreachable" && !error.message.includes("secret"));
  }
  assert.equal(paths.length, 3);
});

test("an answer that is cut short is unreachable", async (t) => {
  const other = createServer((request, response) => {
    response.writeHead(200, { "Content-Type": "application/json", "Content-Length": 99 });
    response.write("{", () => request.socket.end());
  }).listen(0, "127.0.0.1");
  t.after(() => other.close().closeAllConnections());
  await once(other, "listening");
  const cut = new Cellar({ url: `http://127.0.0.1:${other.address().port}`, token: "secret" });
  await assert.rejects(cut.list(), { code: "unreachable" });
});

test("a private server that cannot start says why", async () => {
  await assert.rejects(Cellar.start({ binary: "/nonexistent/cellar" }), { code: "unreachable", message: /CELLAR_BIN/ });
  await assert.rejects(Cellar.start({ flags: ["--no-such-flag"] }), /no-such-flag/);
  await assert.rejects(Cellar.start({ packages: "pandas" }), /arrays/);
});

test("a private server ends with its process, and does not keep it alive", async () => {
  const program = (rest) => [
    "--input-type=module",
    "--eval",
    `const { Cellar } = await import("cellar-sandbox");
     console.log((await (await Cellar.start()).api.GET("/healthz")).response.url); ${rest}`,
  ];
  const ended = (url) =>
    waitFor(() =>
      fetch(String(url).trim()).then(
        () => false,
        () => true,
      ),
    );
  await ended((await promisify(execFile)(process.execPath, program(""))).stdout);

  const child = spawn(process.execPath, program("setInterval(() => {}, 1000)"));
  const [url] = await once(child.stdout, "data");
  const { ok } = await fetch(String(url).trim()).finally(() => child.kill("SIGKILL"));
  assert.ok(ok);
  await ended(url);
});
