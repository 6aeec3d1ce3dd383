// The buttons that act on a whole sandbox.

import { post, problemOf, request } from "./api.js";
import { confirmed } from "./dialogs.js";
import { $, setText } from "./dom.js";
import { refreshList } from "./list.js";
import { Notice, attempt } from "./notices.js";
import { currentRoute, leadOn } from "./route.js";

/** Dispatches "changed" and "killed", whose detail is the sandbox's id. */
export const controlEvents = new EventTarget();

let paused = false;

/** @param {boolean} next */
export function showPaused(next) {
  paused = next;
  setText($("pause"), paused ? "Resume" : "Pause");
}

/**
 * @param {string} name
 * @param {string} id
 */
function report(name, id) {
  controlEvents.dispatchEvent(new CustomEvent(name, { detail: id }));
  refreshList();
}

$("pause").addEventListener("click", () => {
  const { id } = currentRoute();
  attempt(id, paused ? "resume it" : "pause it", async (notice) => {
    notice.working(paused ? "Resuming…" : "Pausing, once no code is running…");
    await post(`v1/sandboxes/${id}/${paused ? "renew" : "pause"}`); // any use resumes it
    notice.clear();
    report("changed", id);
  });
});

$("fork").addEventListener("click", () => {
  const [{ id }, name] = [currentRoute(), $("title").textContent];
  attempt(id, "fork it", async (notice) => {
    notice.working("Forking, once no code is running…");
    const [fork] = (await post(`v1/sandboxes/${id}/fork`)).sandboxes;
    notice.clear();
    new Notice(fork.id).done(`This is a fork of ${name}.`);
    leadOn(id, fork.id);
    refreshList();
  });
});

$("kill").addEventListener("click", async () => {
  const { id } = currentRoute();
  if (!(await confirmed(`Kill ${$("title").textContent}?`, "Its running code stops, and its variables and files are destroyed. This cannot be undone.", "Kill sandbox"))) return;
  await attempt(id, "kill it", () => request("DELETE", `v1/sandboxes/${id}`).then(
    () => report("killed", id),
    (error) => problemOf(error).ended || Promise.reject(error),
  ));
});
