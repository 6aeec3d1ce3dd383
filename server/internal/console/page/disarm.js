// Takes out of a guest's markup whatever names another place or document.

const elements = "script, link, meta, base, iframe, frame, object, embed, template, audio, video, animate, set";
const attributes = ["action", "formaction", "ping", "target", "srcset", "background", "attributionsrc"];
const references = ["href", "xlink:href", "src"];

// A form's fields can shadow the form's own methods, so these are not looked up on it.
const { getAttribute, matches, remove, removeAttribute } = Element.prototype;

/** @param {DocumentFragment} markup */
export function disarm(markup) {
  for (const part of markup.querySelectorAll(elements)) remove.call(part);
  for (const part of markup.querySelectorAll("*")) {
    for (const name of attributes) removeAttribute.call(part, name);
    for (const name of references) {
      const inward = /^(#|data:image\/)/.test(getAttribute.call(part, name) ?? "");
      if (!inward || matches.call(part, "a, area")) removeAttribute.call(part, name);
    }
  }
}
