// Asks and shows in front of the page. Going elsewhere closes a dialog, so that it never lies over another sandbox.

import { element } from "./dom.js";

/**
 * @param {string} className
 * @param {string} title
 * @param {...Node} parts
 */
function open(className, title, ...parts) {
  const dialog = element("dialog", { className: `card ${className}`, ariaLabel: title }, ...parts);
  const closing = new AbortController();
  dialog.addEventListener("close", () => {
    closing.abort();
    dialog.remove();
  });
  addEventListener("hashchange", () => dialog.close(), { signal: closing.signal });
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, closed: closing.signal };
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  const { dialog, closed } = open("question", question,
    element("h2", {}, question),
    element("p", { className: "quiet" }, consequence),
    element("div", { className: "bar" },
      element("button", { className: "push", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
      element("button", { className: "primary danger", onclick: () => dialog.close("yes") }, verb)));
  return new Promise((resolve) => closed.addEventListener("abort", () => resolve(dialog.returnValue === "yes")));
}

/**
 * Opens a large dialog, whose note and buttons stay in view while its body scrolls.
 * @param {string} title
 * @param {...HTMLElement} buttons
 */
export function openViewer(title, ...buttons) {
  const [note, body] = [element("p", { className: "quiet note" }), element("div", { className: "body", tabIndex: 0 })];
  const close = element("button", { autofocus: true, onclick: () => dialog.close() }, "Close");
  const { dialog, closed } = open("viewer", title, element("div", { className: "bar" }, element("h2", {}, title), ...buttons, close), note, body);
  return { note, body, closed };
}
