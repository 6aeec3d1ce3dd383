import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

// A saved file, a picture, and a display that only an application can draw, as a Plotly figure is.
export const REPORT = `
class Figure:
    def _repr_mimebundle_(self, **_): return {'application/vnd.plotly.v1+json': {'data': [1]}}
class Picture:
    def _repr_png_(self): return b'\\x89PNG\\r\\n'
with open('report.pdf', 'wb') as file: file.write(b'%PDF')
display(Figure(), Picture())`;
export const REPORTED = {
  "application/vnd.plotly.v1+json": '{"data":[1]}',
  "image/png": "\x89PNG\r\n",
  "application/pdf": "%PDF",
};

export async function waitFor(condition) {
  for (const deadline = Date.now() + 120_000; !(await condition()); await setTimeout(20)) {
    assert.ok(Date.now() < deadline, "the condition never held");
  }
}

/** Runs a shared server, as an operator would. */
export async function serve(test, ...flags) {
  const token = randomUUID();
  const command = ["serve", "--listen", "127.0.0.1:0", "--log-level", "warn", "--shutdown-grace", "1s", ...flags];
  const env = { ...process.env, CELLAR_TOKEN: token };
  const child = spawn(process.env.CELLAR_BIN, command, { env, stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(child, "close");
  const stop = async () => {
    child.kill();
    await closed;
  };
  test.after(stop);
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), closed]);
  return { url: line.split(" ").at(-1), token, stop };
}
