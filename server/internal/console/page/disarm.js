// Takes out of a guest's markup whatever names another place or document.

const active = "script, iframe, frame, object, embed, audio, video";
const elements = `${active}, link, meta, base, template, animate, set`;
const attributes = ["action", "formaction", "ping", "target", "srcset", "background", "attributionsrc"];
const references = ["href", "xlink:href", "src"];

// A form's fields can shadow the form's own methods, so these are not looked up on it.
const { getAttribute, matches, remove, removeAttribute } = Element.prototype;

/**
 * Reports whether the reader will miss something: a script, a player, or a picture from elsewhere.
 * @param {Element} markup whose own attributes are left as they are
 */
export function disarm(markup) {
  const missed = markup.querySelector(`${active}, img[src]:not([src^="data:image/"])`) !== null;
  for (const part of markup.querySelectorAll(elements)) remove.call(part);
  for (const part of markup.querySelectorAll("*")) {
    for (const name of attributes) removeAttribute.call(part, name);
    for (const name of references) {
      const inward = /^(#|data:image\/)/.test(getAttribute.call(part, name) ?? "");
      if (!inward || matches.call(part, "a, area")) removeAttribute.call(part, name);
    }
  }
  return missed;
}
