// Signs in and out, and follows the address.

import { get, hasToken, problemOf, session, setToken } from "./api.js";
import { configureComposer, hasDrafts } from "./composer.js";
import { confirmed } from "./dialogs.js";
import { $, setText } from "./dom.js";
import { markSelected, startList } from "./list.js";
import { currentRoute } from "./route.js";
import { configurePage, showPage } from "./sandbox.js";
import { forgetAll } from "./store.js";
import { startUsage } from "./usage.js";

const refusal = "That is not one of this server’s tokens. A server without CELLAR_TOKEN prints a new one each time it starts.";

async function enter() {
  /** @type {import("./types.js").Info} */
  let info;
  try {
    info = await get("v1/info");
  } catch (error) {
    const problem = problemOf(error);
    if (problem.status === 401) setToken("");
    return showGate(problem.status === 401 ? refusal : problem.message);
  }
  // Loading the page anew is the surest way to leave nothing of a tenant in it.
  session.addEventListener("refused", () => location.reload(), { once: true });
  $("token").value = "";
  $("gate").remove();
  $("app").hidden = false;
  setText($("backend"), info.backend.name);
  setText($("tenant"), info.tenant);
  configureComposer(info);
  configurePage(info);
  startList(info.quota);
  startUsage();
  follow();
  addEventListener("hashchange", () => {
    follow();
    keepFocusInSight();
  });
}

/** @param {string} problem */
function showGate(problem) {
  $("gate").hidden = false;
  setText($("sign-in-problem"), problem);
  $("token").focus();
  $("token").select();
}

function follow() {
  const route = currentRoute();
  $("app").classList.toggle("at-list", route.atList);
  markSelected(route.id);
  showPage(route);
}

/** On a narrow screen, going to a page hides the link that led there. */
function keepFocusInSight() {
  const focused = document.activeElement;
  if (focused === document.body || !focused?.checkVisibility()) $(currentRoute().atList ? "list-title" : "title").focus();
}

let entering = false;

$("sign-in").addEventListener("submit", async (/** @type {Event} */ event) => {
  event.preventDefault();
  const token = $("token").value.trim().replace(/^CELLAR_TOKEN=/, "");
  if (!/^[!-~]+$/.test(token)) return showGate(refusal);
  if (entering) return;
  entering = true;
  setToken(token);
  await enter();
  entering = false;
});

$("sign-out").addEventListener("click", async () => {
  if (hasDrafts() && !(await confirmed("Sign out?", "Code that you have typed and not run will be lost.", "Sign out"))) return;
  forgetAll();
  addEventListener("pagehide", forgetAll); // a poll may answer before the page has gone
  location.replace(location.pathname);
});

/**
 * The second click of a double-click, or a key that is held, would act again, or on whatever the first has put in its place.
 * @param {Event} event
 */
function dropRepeat(event) {
  if (!(event.target instanceof Element) || !event.target.closest("button:not(.repeats), #file-rows a")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", (event) => event.detail > 1 && dropRepeat(event), { capture: true });
addEventListener("keydown", (event) => {
  if (!event.repeat || event.key !== "Enter") return;
  if (event.target instanceof HTMLInputElement) event.preventDefault(); // it would submit its form again
  else dropRepeat(event);
}, { capture: true });

if (hasToken()) enter();
else showGate("");
