// Tells and asks the user.

import { problemOf } from "./api.js";
import { $, setText } from "./dom.js";

/** @param {string} text "" takes the last one away */
export function tell(text) {
  $("message").className = "notice";
  setText($("message"), text);
}

/**
 * @param {string} action what failed, such as "Could not upload a.csv."
 * @param {unknown} error
 */
export function complain(action, error) {
  $("message").className = "notice bad";
  setText($("message"), `${action} ${problemOf(error).message}`);
}

/**
 * Speaks to screen readers alone.
 * @param {string} text
 */
export function announce(text) {
  $("announcer").textContent = text;
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  const dialog = $("confirm");
  setText($("confirm-title"), question);
  setText($("confirm-text"), consequence);
  setText($("confirm-yes"), verb);
  $("confirm-yes").onclick = () => dialog.close("yes");
  $("confirm-no").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (!dialog.open) resolve(dialog.returnValue === "yes"); // otherwise it is the last question's event, come late
    };
  });
}
