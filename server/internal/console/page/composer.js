// The box for trying a cell.

import { request } from "./api.js";
import { $, setText } from "./dom.js";
import { refreshList } from "./list.js";
import { announce, complain, tell } from "./notices.js";
import { linkTo } from "./route.js";
import { runEvents, runsIn, startRun } from "./runs.js";
import { statusOf } from "./status.js";
import { pickFiles, upload } from "./transfer.js";

/** @type {HTMLTextAreaElement} */
const box = $("code");
let sandbox = "";
let making = false;

const isShell = () => $("language").value === "shell";
const activeRun = () => runsIn(sandbox).find((run) => run.running);

/** @param {import("./types.js").Info} info */
export function configureComposer({ backend, environments }) {
  $("environment").append(new Option("Default environment", ""), ...environments.map((name) => new Option(name)));
  $("language").hidden = !backend.features.includes("shell");
  $("attach").hidden = !backend.features.includes("files");
}

/** @param {string} id "" stands for a new sandbox */
export function aimComposer(id) {
  sandbox = id;
  render();
}

/**
 * @param {string} code
 * @param {boolean} shell
 */
export function edit(code, shell) {
  $("language").value = shell ? "shell" : "python";
  box.value = code;
  render();
  fitBox();
  box.focus();
}

function render() {
  $("environment").hidden = sandbox !== "" || $("environment").length === 1;
  box.placeholder = `${isShell() ? "A command" : "Python"} to run in ${sandbox ? "this" : "a new"} sandbox`;
  setText($("run"), activeRun() ? "Stop" : making ? "Starting…" : "Run");
  $("run").classList.toggle("danger", Boolean(activeRun()));
}

function fitBox() {
  box.rows = Math.max(2, Math.min(24, box.value.split("\n").length));
}

/** Gives the sandbox in view, or makes one and goes to it. It gives "" if that fails. */
async function target() {
  if (sandbox || making) return sandbox;
  making = true;
  render();
  try {
    const { id } = await (await request("POST", "v1/sandboxes", { body: JSON.stringify({ environment: $("environment").value }) })).json();
    location.hash = linkTo(id);
    await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    refreshList();
    return id;
  } catch (error) {
    complain("Could not make a sandbox.", error);
    return "";
  } finally {
    making = false;
    render();
  }
}

async function run() {
  const [code, shell] = [box.value, isShell()];
  if (!code.trim() || activeRun()) return box.focus();
  tell("");
  const id = await target();
  if (!id) return;
  if (box.value === code) box.value = "";
  fitBox();
  announce("Running");
  const { result } = await startRun(id, code, shell);
  announce(statusOf(result?.status ?? "failed").label);
  refreshList();
}

function breakLine() {
  const line = box.value.slice(0, box.selectionStart).split("\n").pop() ?? "";
  const indent = line.slice(0, line.length - line.trimStart().length) + (line.endsWith(":") && !isShell() ? "    " : "");
  return document.execCommand("insertText", false, `\n${indent}`); // the only way to type that can be undone
}

$("composer").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  if (activeRun()) activeRun()?.stop();
  else run();
});
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  if (event.shiftKey || event.ctrlKey || event.metaKey) run();
  else if (!breakLine()) return;
  event.preventDefault();
});
box.addEventListener("input", fitBox);
$("language").addEventListener("change", render);
$("new").addEventListener("click", () => setTimeout(() => box.focus()));
$("attach").addEventListener("click", () => pickFiles(async (files) => {
  const id = await target();
  if (id) await upload(id, "", files);
}));
runEvents.addEventListener("change", render);
