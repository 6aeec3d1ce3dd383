// One piece of a cell's output: text, a picture, or markup in a frame.

import { element, setText } from "./dom.js";
import { settled } from "./format.js";
import { guestFrame } from "./frame.js";

/** @typedef {import("./types.js").Output} Output */

// history_entry.go keeps the first form that a display has, in this same order.
const pictures = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const texts = ["text/markdown", "text/latex", "text/plain"];
const maxMarkup = 4 << 20;

/**
 * @param {Output} first
 * @returns {{node: HTMLElement, update: (output: Output, running: boolean) => void}}
 */
export function makeOutput({ kind, display }) {
  if (display) return { node: displayOf(display), update() {} };
  const node = element("pre", { className: kind });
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

/** @param {Record<string, unknown>} display */
function displayOf(display) {
  /** @type {(type: string) => string} */
  const form = (type) => (typeof display[type] === "string" ? display[type] : "");
  const plain = form("text/plain");
  const picture = pictures.find(form);
  if (picture) return element("figure", {}, element("img", { src: `data:${picture};base64,${form(picture)}`, alt: plain.slice(0, 200) || "Picture" }));

  const markup = ["image/svg+xml", "text/html"].find((type) => form(type) && form(type).length <= maxMarkup);
  if (!markup) return element("pre", {}, settled(form(texts.find(form) ?? "")));
  // The plain form is all there is to see of markup that needs a script.
  const asText = element("details", { hidden: !plain }, element("summary", {}, "As text"), element("pre", {}, plain));
  return element("figure", {}, guestFrame(form(markup)), asText);
}
