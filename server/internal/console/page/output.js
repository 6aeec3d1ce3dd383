// A call's output: stretches of text, and displays.

import { formOf, makeDisplay } from "./display.js";
import { element, setText } from "./dom.js";
import { settled } from "./format.js";

/** @typedef {import("./types.js").Output} Output */
/** @typedef {{node: HTMLElement, update: (output: Output, running: boolean) => void}} View */

/** Gives the place for a call's output, and the function that draws it. Output can grow, change in place, and be cleared. */
export function makeOutputs() {
  const node = element("div", { className: "outputs" });
  /** @type {(View & {shape: string})[]} */
  const views = [];
  /**
   * @param {Output[]} outputs
   * @param {boolean} running
   */
  const update = (outputs, running) => {
    for (const view of views.splice(outputs.length)) view.node.remove();
    outputs.forEach((output, i) => {
      const shape = output.display ? formOf(output.display) : output.kind;
      if (views[i]?.shape !== shape) {
        const view = { ...(output.display ? makeDisplay(shape) : makeText(shape)), shape };
        if (views[i]) views[i].node.replaceWith(view.node);
        else node.append(view.node);
        views[i] = view;
      }
      views[i].update(output, running);
    });
  };
  return { node, update };
}

/**
 * @param {string} stream
 * @returns {View}
 */
function makeText(stream) {
  const node = element("pre", { className: stream });
  let [drawn, live] = ["", false];
  return {
    node,
    update({ text = "" }, running) {
      live ||= running;
      if (text === drawn) return;
      drawn = text;
      const following = live && node.scrollHeight - node.scrollTop - node.clientHeight < 24;
      setText(node, settled(text));
      if (following) node.scrollTop = node.scrollHeight;
    },
  };
}
