// A shell in a terminal. It runs on when the user goes elsewhere, and its screen is drawn again on their return.

import { Problem, events, homeOf, post, problemOf, request } from "./api.js";
import { $, setText, show } from "./dom.js";
import { Notice, attempt } from "./notices.js";
import { forget, recall, remember } from "./store.js";

const invitation = "A shell in this sandbox. While it is in view, the sandbox is in use and does not expire.";

let sandbox = "";
/** Ends when the terminal goes out of view. */
let watching = new AbortController();

/** @type {(id: string) => number | undefined} */
const shellOf = (id) => recall(`terminal.${id}`);

/** @param {string} id */
export function showTerminal(id) {
  sandbox = id;
  rest(invitation);
}

export function hideTerminal() {
  watching.abort();
  sandbox = "";
}

/**
 * Leaves the terminal's last screen, if there is one, and offers the next step.
 * @param {string} note
 */
function rest(note) {
  setText($("terminal-note"), note);
  setText($("terminal-open"), shellOf(sandbox) ? "Back to the shell" : "Open a terminal");
  $("terminal-open").ariaDisabled = null;
  show($("terminal-open"), true);
  show($("terminal-close"), Boolean(shellOf(sandbox)));
}

/** @param {AbortSignal} signal takes the terminal off the page */
async function makeTerminal(signal) {
  const [{ Terminal }, { FitAddon }] = await Promise.all([import("./lib/xterm.js"), import("./lib/xterm-fit.js")]);
  signal.throwIfAborted();
  const fontFamily = getComputedStyle(document.documentElement).getPropertyValue("--mono");
  const [terminal, fitter] = [new Terminal({ fontFamily, fontSize: 13, theme: { background: "#151317", foreground: "#ebe7ee" } }), new FitAddon()];
  terminal.parser.registerOscHandler(8, () => true); // a guest's links stay text
  terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey)); // the keyboard's way out
  terminal.loadAddon(fitter);
  $("screen").hidden = false;
  terminal.open($("screen"));
  fitter.fit();
  const resizes = new ResizeObserver(() => requestAnimationFrame(() => signal.aborted || fitter.fit()));
  resizes.observe($("screen"));
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    terminal.dispose();
    $("screen").hidden = true;
  });
  return terminal;
}

/**
 * Gives a function that sends what is typed, in order, one request at a time.
 * @param {string} shell its path
 * @param {(error: unknown) => void} fail
 */
function keyboardOf(shell, fail) {
  let [typed, sending] = ["", false];
  return async (/** @type {string} */ keys) => {
    typed += keys;
    if (sending) return;
    for (sending = true; typed;) {
      const body = typed;
      typed = "";
      await request("POST", `${shell}/stdin`, { body }).catch(fail);
    }
    sending = false;
  };
}

/**
 * Resolves when the shell has ended.
 * @param {string} id
 * @param {AbortSignal} signal
 */
async function attach(id, signal) {
  const terminal = await makeTerminal(signal);
  const commands = `v1/sandboxes/${id}/commands`;
  const size = () => ({ cols: terminal.cols, rows: terminal.rows });
  // After a rollback or a restart, the number may be another command's or nobody's.
  const { commands: running } = await (await request("GET", commands)).json();
  let replaying = running.some((/** @type {any} */ command) => command.pid === shellOf(id) && command.terminal && !command.command);
  if (!replaying) {
    remember(`terminal.${id}`, (await post(commands, { command: "", dir: (await homeOf(id)).folder, terminal: size() })).pid);
  }
  signal.throwIfAborted();
  const shell = `${commands}/${shellOf(id)}`;
  /** @type {(error: unknown) => void} */
  const fail = (error) => void (problemOf(error).code === "not_running" || new Notice(id, "type").failed("The terminal missed some input.", error));
  const resize = () => post(`${shell}/resize`, size()).catch(fail);
  const type = keyboardOf(shell, fail);
  let drawing = false;
  // Old output may ask the terminal questions, whose answers would now be typed into whatever runs.
  const listeners = [terminal.onKey(() => (replaying = false)), terminal.onData((keys) => (replaying && drawing) || type(keys)), terminal.onResize(resize)];
  resize();
  terminal.focus();
  show($("terminal-open"), false);
  show($("terminal-close"), true);
  setText($("terminal-note"), "Shift+Tab leaves the terminal.");
  try {
    for await (const [name, data] of events(`${shell}/wait`, { omit_streamed: true }, {}, signal)) {
      drawing = name === "stdout";
      if (drawing) await new Promise((drawn) => terminal.write(data.text, () => drawn(undefined)));
      drawing = false;
      if (name === "error") throw new Problem(data.status, data.code, data.detail);
      if (name === "result") return forget(`terminal.${id}`);
    }
    throw new Problem(0, "", "the connection broke");
  } finally {
    for (const listener of listeners) listener.dispose();
  }
}

$("terminal-open").addEventListener("click", async () => {
  if ($("terminal-open").ariaDisabled) return; // a second shell would leave the first out of reach
  $("terminal-open").ariaDisabled = "true";
  watching.abort();
  const { signal } = (watching = new AbortController());
  const note = await attach(sandbox, signal).then(() => "The shell has ended.", (error) => problemOf(error).message);
  if (!signal.aborted) rest(note);
});

$("terminal-close").addEventListener("click", () => {
  const id = sandbox;
  attempt(id, "end the shell", async () => {
    await request("DELETE", `v1/sandboxes/${id}/commands/${shellOf(id)}`).catch((error) => problemOf(error).code === "not_running" || Promise.reject(error));
    forget(`terminal.${id}`);
    if (id === sandbox) rest("The shell has ended.");
  });
});
