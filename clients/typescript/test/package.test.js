import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";

const manifest = JSON.parse(readFileSync("package.json"));

test("the tarball installs, and the manual's first program compiles and runs with it", (t) => {
  const folder = mkdtempSync(join(tmpdir(), "cellar-package-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const run = (program, ...flags) => execFileSync(program, flags, { cwd: folder, encoding: "utf8", stdio: "pipe" });

  // Its dependencies are packed too, so that no registry is needed.
  const packages = [".", "openapi-typescript-helpers", ...Object.keys(manifest.dependencies)];
  const folders = packages.map((name) => resolve(name === "." ? name : join("node_modules", name)));
  const tarballs = run("npm", "pack", "--ignore-scripts", "--silent", ...folders)
    .trim()
    .split("\n");
  writeFileSync(join(folder, "package.json"), '{"type": "module"}');
  run("npm", "install", "--offline", "--no-audit", ...tarballs.map((name) => "./" + name));

  const [, example] = readFileSync("../../docs/typescript.md", "utf8").match(/```ts\n(.*?)```/s);
  const wrong = "// @ts-expect-error: the server has no such option\n() => sandbox.run('1', { timeout: 5 });";
  writeFileSync(join(folder, "main.ts"), example.replace(/packages: \[.*?\]/, "") + wrong);
  const types = ["--types", "node", "--typeRoots", resolve("node_modules/@types")];
  run(resolve("node_modules/.bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2022", ...types, "main.ts");
  assert.equal(run(process.execPath, "main.js"), "40\nZeroDivisionError\n");
  assert.equal(
    run(process.execPath, "--input-type=commonjs", "--print", "require('cellar-sandbox').Cellar.name"),
    "Cellar\n",
  );
});

test("the version is the Python client's, and the lock file names no registry", () => {
  assert.ok(readFileSync("../python/pyproject.toml", "utf8").includes(`\nversion = "${manifest.version}"\n`));
  assert.doesNotMatch(readFileSync("package-lock.json", "utf8"), /"resolved"/);
});
