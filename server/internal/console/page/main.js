// Signs in and out, and follows the address.

import { get, hasToken, problemOf, session, setToken } from "./api.js";
import { configureComposer } from "./composer.js";
import { $, setText } from "./dom.js";
import { markSelected, startList } from "./list.js";
import { currentRoute } from "./route.js";
import { showPage } from "./sandbox.js";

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
  startList(info.quota);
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

$("sign-out").addEventListener("click", () => {
  setToken("");
  location.replace(location.pathname);
});

if (hasToken()) enter();
else showGate("");
