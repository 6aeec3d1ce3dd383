import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { after, test } from "node:test";

import { Cellar } from "cellar-sandbox";

// The proxy would mask the whole header.
const site = createServer((request, response) => response.end(request.headers.key.slice(0, 3).toUpperCase()));
await once(site.listen(0, "127.0.0.1"), "listening");
const host = `127.0.0.1:${site.address().port}`;
const cellar = await Cellar.start({ flags: ["--allow-private", host, "--preload", "json"] });
after(() => cellar.close().finally(() => site.close()));

test("sessions, terminals and background commands", async () => {
  const sandbox = await cellar.sandbox();
  await sandbox.shell("cd /usr; A=1", { session: "main" });
  assert.equal((await sandbox.shell("echo $PWD $A", { session: "main" })).stdout, "/usr 1\n");

  const terminal = sandbox.command((await sandbox.start("", { terminal: { cols: 80, rows: 24 } })).pid);
  await terminal.resize(100, 30);
  await terminal.write("stty size; exit\n");
  let shown = "";
  await terminal.wait({ onStdout: (text) => (shown += text) });
  assert.match(shown, /30 100/);

  const cat = await sandbox.start("cat", { keep_stdin: true });
  await cat.write(Buffer.from("in"));
  await cat.closeStdin();
  assert.equal((await cat.wait()).stdout, "in");
  const sleeper = await sandbox.start("sleep 1000");
  await sleeper.kill();
  assert.notEqual((await sleeper.wait()).status, "ok");
});

test("a preview opens until it is revoked", async () => {
  const sandbox = await cellar.sandbox();
  const preview = await sandbox.preview(18_019, { command: "python -m http.server -b 127.0.0.1 18019" });
  assert.deepEqual(await sandbox.listPreviews(), [preview]);
  const link = new URL(preview.url);
  // Not every resolver knows the names below localhost, as browsers do.
  const visit = async () => {
    const [page] = await once(get({ host: "127.0.0.1", port: link.port, headers: { host: link.host } }), "response");
    return page.resume().statusCode;
  };
  assert.equal(await visit(), 200);
  await sandbox.revokePreview(preview.id);
  assert.equal(await visit(), 404);
});

test("secrets and the network can change", async () => {
  const send = `import os, urllib.request as u
u.urlopen(u.Request('http://${host}', None, {'Key': os.environ['KEY']})).read()`;
  const sandbox = await cellar.sandbox({ secrets: [{ name: "KEY", value: "first", hosts: [host] }] });
  assert.equal((await sandbox.run(send)).text, "b'FIR'");
  await sandbox.setSecrets([{ name: "KEY", value: "second", hosts: [host] }]);
  assert.equal((await sandbox.run(send)).text, "b'SEC'");
  await sandbox.setNetwork({});
  assert.match((await sandbox.run(send)).error.message, /refused/);
});
