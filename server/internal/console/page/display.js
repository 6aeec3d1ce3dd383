// One display, in the best form that is safe to show: a picture, markup in a frame, or text.

import { openViewer } from "./dialogs.js";
import { element, setText } from "./dom.js";
import { listed, settled } from "./format.js";
import { guestFrame } from "./frame.js";
import { exact } from "./json.js";

/** @typedef {Record<string, unknown>} Display */
/** @typedef {{node: HTMLElement, show: (content: string) => void}} Stage */

/** The forms in the order of choice, which forms.go has too, and how long each may be. */
const limits = new Map([
  ["image/png", Infinity], ["image/jpeg", Infinity], ["image/gif", Infinity], ["image/webp", Infinity],
  ["image/svg+xml", 4 << 20], ["text/html", 4 << 20], ["text/markdown", 128 << 10], ["text/latex", Infinity], ["application/json", Infinity],
]);
const maxJSONDepth = 32;
const maxJSONText = 100_000;
/** The frame's own style is for tables of figures. */
const proseStyle = "<style>th, td { white-space: normal; } :is(th, td):not([align]) { text-align: start; }</style>";

/** @type {(display: Display, type: string) => string} */
const textOf = (display, type) => (typeof display[type] === "string" ? display[type] : "");

/** @param {Display} display */
export function formOf(display) {
  for (const [type, limit] of limits) {
    const { length } = textOf(display, type);
    if (type === "application/json" ? (display[type] ?? null) !== null : length > 0 && length <= limit) return type;
  }
  return "text/plain";
}

/**
 * @param {string} type
 * @returns {import("./output.js").View}
 */
export function makeDisplay(type) {
  const isText = ["text/plain", "text/latex", "application/json"].includes(type);
  const [note, plain] = [element("p", { className: "note" }), element("pre")];
  const asText = element("details", {}, element("summary", {}, "As text"), plain);
  const enlarge = element("button", { className: "plain enlarge", onclick: () => showLarge(type, content, plain.textContent ?? "") }, "Enlarge");
  let content = "";
  const stage = isText ? undefined : stageOf(type, (problem, blank) => {
    setText(note, problem);
    enlarge.hidden = blank;
    asText.open ||= blank;
  });
  const node = stage ? element("figure", {}, stage.node, note, element("div", { className: "tools" }, asText, enlarge)) : element("div", {}, plain, note);

  /** @type {Display | undefined} */
  let drawn;
  return {
    node,
    update({ display = {} }) {
      if (display === drawn) return;
      drawn = display;
      if (!stage) {
        setText(plain, type === "application/json" ? indented(display[type]) : settled(textOf(display, type)));
        return setText(note, { "text/plain": whyPlain(display), "text/latex": "LaTeX is shown as its source." }[type] ?? "");
      }
      // Markdown's source has the addresses that its frame leaves out.
      setText(plain, textOf(display, type === "text/markdown" ? type : "text/plain"));
      asText.hidden = !plain.textContent;
      stage.node.querySelector("img")?.setAttribute("alt", textOf(display, "text/plain").slice(0, 200) || "Picture");
      if (content !== textOf(display, type)) stage.show((content = textOf(display, type)));
    },
  };
}

/**
 * @param {string} type
 * @param {(problem: string, blank: boolean) => void} report hears what keeps the content from showing in full, or ""
 * @param {boolean} [enlarged]
 * @returns {Stage}
 */
function stageOf(type, report, enlarged = false) {
  if (type.startsWith("image/") && type !== "image/svg+xml") {
    const picture = element("img");
    picture.onload = picture.onerror = () => {
      picture.hidden = picture.naturalWidth === 0;
      report(picture.hidden ? `This picture is damaged, or is not ${type}.` : "", picture.hidden);
    };
    return { node: element("div", { className: "picture" }, picture), show: (content) => void (picture.src = `data:${type};base64,${content}`) };
  }
  const frame = guestFrame(({ missed, blank }) => {
    const whole = "This output needs JavaScript or another site, and the console allows neither. Have the code save it as a picture, or as a file to download.";
    if (missed) report(blank ? whole : "Its scripts, and what it loads from elsewhere, are left out.", blank);
    else if (blank && type === "image/svg+xml") report("This SVG could not be drawn. Write it without a namespace prefix, or as a PNG.", true);
    else report("", false);
  }, enlarged);
  if (type !== "text/markdown") return frame;
  // What comes of Markdown is as untrusted as any HTML, and goes behind the same guards.
  /** @type {(source: string) => Promise<void>} */
  const draw = async (source) => frame.show(proseStyle + (await import("./lib/marked.js")).parse(source, { async: false }));
  return { node: frame.node, show: (source) => void draw(source).catch(() => report("This Markdown could not be drawn.", true)) };
}

/**
 * @param {string} type
 * @param {string} content
 * @param {string} plain
 */
function showLarge(type, content, plain) {
  const { note, body } = openViewer("Output");
  const stage = stageOf(type, (problem) => {
    setText(note, problem);
    body.scrollTo(0, 0); // Firefox gives a new dialog the last one's position
  }, true);
  stage.node.querySelector("img")?.setAttribute("alt", plain.slice(0, 200) || "Picture");
  stage.show(content);
  body.append(stage.node);
}

/** @param {Display} display */
function whyPlain(display) {
  const others = Object.keys(display).filter((type) => type !== "text/plain" && display[type] !== "");
  const large = others.filter((type) => limits.has(type));
  if (large.length) return `Only its text is shown: as ${listed(large, 4)} it is over the console’s limit.`;
  return others.length ? `Only its text is shown: the console does not draw ${listed(others, 4)}.` : "";
}

/** @param {unknown} value */
function indented(value) {
  /** @type {WeakMap<object, number>} */
  const depths = new WeakMap();
  const text = JSON.stringify(value, function (key, part) {
    const depth = (depths.get(this) ?? 0) + 1;
    if (typeof part !== "object" || part === null) return exact.call(this, key, part);
    depths.set(part, depth);
    return depth > maxJSONDepth ? "…" : part;
  }, 2);
  return text.length > maxJSONText ? `${text.slice(0, maxJSONText)}\n[... the rest is cut ...]` : text;
}
