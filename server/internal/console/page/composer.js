// The box for trying a cell. Each sandbox has its own draft, which outlasts a reload.

import { homeOf, post } from "./api.js";
import { confirmed } from "./dialogs.js";
import { $, setText, show } from "./dom.js";
import { languages } from "./languages.js";
import { refreshList } from "./list.js";
import { Notice, announce } from "./notices.js";
import { leadOn } from "./route.js";
import { countRunning, maxRunning, startRun } from "./runs.js";
import { statusOf } from "./status.js";
import { forget, keptNames, recall, remember } from "./store.js";
import { pickFiles, upload } from "./upload.js";

/** @type {HTMLTextAreaElement} */
const box = $("code");
let [tenant, sandbox] = ["", ""];
let ended = false;
/** @type {Set<string>} The sandboxes whose draft is on its way. */
const sending = new Set();

/** @type {(id: string) => string} */
const draftName = (id) => `draft.${tenant}.${id}`;

export const hasDrafts = () => keptNames().some((name) => name.startsWith(draftName("")));

/** @param {import("./types.js").Info} info */
export function configureComposer({ backend: { features }, environments, tenant: name }) {
  tenant = name;
  $("environment").append(new Option("Default environment", ""), ...environments.map((name) => new Option(name)));
  const offered = Object.keys(languages).filter((name) => name === "python" || features.includes(name === "shell" ? "shell" : "languages"));
  $("language").append(...offered.map((name) => new Option(languages[name].label, name)));
  $("language").hidden = offered.length === 1;
  $("attach").hidden = !features.includes("files");
}

/** @param {string} id "" stands for a new sandbox */
export function aimComposer(id) {
  [sandbox, ended] = [id, false];
  const { code = "", language = $("language").value } = recall(draftName(id)) ?? {};
  show($("composer"), true);
  fill(code, language);
}

/** The box stays only for a draft, which can then run in a new sandbox. */
export function endComposer() {
  ended = true;
  show($("composer"), box.value.trim() !== "");
  render();
}

/**
 * @param {string} code
 * @param {string} language
 */
export async function edit(code, language) {
  if (box.value.trim() && box.value !== code && !(await confirmed("Replace the code in the box?", "You have not run it.", "Replace"))) return;
  show($("composer"), true);
  fill(code, language);
  keepDraft();
  box.focus();
}

/**
 * @param {string} code
 * @param {string} language
 */
function fill(code, language) {
  box.value = code;
  $("language").value = language;
  $("language").value ||= "python"; // if this server does not offer it
  render();
}

function keepDraft() {
  if (box.value.trim()) remember(draftName(sandbox), { code: box.value, language: $("language").value });
  else forget(draftName(sandbox));
  render();
}

const inLiveSandbox = () => sandbox !== "" && !ended;

function render() {
  const language = $("language").value;
  $("environment").hidden = inLiveSandbox() || $("environment").length === 1;
  box.placeholder = `${language === "shell" ? "A command" : languages[language].label} to run in ${inLiveSandbox() ? "this" : "a new"} sandbox`;
  box.rows = Math.max(2, Math.min(24, box.value.split("\n").length));
  setText($("run"), ended ? "Run in a new sandbox" : !sandbox && sending.has("") ? "Starting…" : "Run");
}

/** @type {() => Promise<string>} */
const target = async () => (inLiveSandbox() ? sandbox : (await post("v1/sandboxes", { environment: $("environment").value })).id);

/**
 * Finds where code is to run. That shows the server to be there, before the box is emptied.
 * @param {string} from
 */
async function prepare(from) {
  const notice = new Notice(from, "run");
  if (countRunning() >= maxRunning) return notice.failed(`Not sent: this tab is running ${maxRunning} calls already. Wait for one, or stop it.`);
  sending.add(from);
  render();
  try {
    const id = await target();
    return { id, home: await homeOf(id) };
  } catch (error) {
    return notice.failed("Not sent, and the code is still in the box.", error);
  } finally {
    sending.delete(from);
    render();
  }
}

async function run() {
  const [from, code, language] = [sandbox, box.value, $("language").value];
  if (!code.trim() || sending.has(from)) return box.focus();
  const place = await prepare(from);
  if (!place) return;
  if (recall(draftName(from))?.code === code) forget(draftName(from));
  if (sandbox === from && box.value === code) fill("", language);
  if (place.id !== from) leadOn(from, place.id);
  announce("Running");
  refreshList();
  const { result } = await startRun(place.id, code, language, place.home);
  announce(statusOf(result?.status ?? "failed").label);
  refreshList();
}

/** @param {import("./upload.js").Item[]} items */
async function attach(items) {
  const from = sandbox;
  const id = await target().catch((error) => new Notice(from, "run").failed("Could not make a sandbox.", error));
  if (!id) return;
  if (id !== from) {
    // The draft was typed for this upload, so it goes along.
    if (recall(draftName(from))) remember(draftName(id), recall(draftName(from)));
    forget(draftName(from));
    leadOn(from, id);
  }
  await upload(id, "", items);
}

function breakLine() {
  const line = box.value.slice(0, box.selectionStart).split("\n").pop() ?? "";
  const indent = line.slice(0, line.length - line.trimStart().length) + (line.endsWith(":") && $("language").value === "python" ? "    " : "");
  return document.execCommand("insertText", false, `\n${indent}`); // the only way to type that can be undone
}

$("composer").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  run();
});
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  if (event.shiftKey || event.ctrlKey || event.metaKey) run();
  else if (!breakLine()) return;
  event.preventDefault();
});
box.addEventListener("input", keepDraft);
$("language").addEventListener("change", keepDraft);
$("new").addEventListener("click", () => setTimeout(() => box.focus()));
$("attach").addEventListener("click", () => pickFiles(attach));
