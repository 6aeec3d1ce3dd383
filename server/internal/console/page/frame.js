// Shows a guest's HTML or SVG. This is the only place where a string becomes markup.
//
// Three guards keep it still. The sandbox attribute stops scripts, forms, refreshes and
// pop-ups. The policies stop loads, and the frame's own navigation. Disarming takes out
// what browsers act on in spite of both, such as a hint to connect ahead of time.
// The frame shares our origin only so that we can fill and measure it: with
// allow-scripts as well, it would be no sandbox at all.

import { disarm } from "./disarm.js";
import { element } from "./dom.js";

const sandbox = "allow-same-origin";
const policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; base-uri 'none'";
const minHeight = 20;
const maxSamples = 200;

const emptyPage = `<!doctype html>
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta http-equiv="x-dns-prefetch-control" content="off">
<style>
  :root { color-scheme: light dark; color: light-dark(#211e23, #ebe7ee); font: 13px/1.45 Inter, system-ui, sans-serif; }
  :where(body) { display: flow-root; margin: 0; }
  :where(.paper body) { padding: 8px; }
  img, body > svg { vertical-align: middle; }
  img, body > svg[viewBox] { max-width: 100%; height: auto; }
  body > svg[viewBox]:not([width], [height]) { width: 100%; max-height: 440px; }
  .enlarged :is(img, body > svg[viewBox]) { max-width: none; max-height: none; }
  body > :nth-child(1 of :not(style)) { margin-top: 0; }
  body > :last-child { margin-bottom: 0; }
  pre, code { font: 12.5px/1.6 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
  table { border: 0; border-collapse: collapse; font-variant-numeric: tabular-nums; }
  th, td { padding: 4px 12px; border: 0; white-space: nowrap; }
  :is(th, td):where(:not([align])) { text-align: right; }
  th { font-weight: 600; }
  thead { border-bottom: 1px solid #8884; }
  tbody tr:nth-child(even) { background: #8881; }
  table + p { margin: 6px 12px 0; font-size: 12px; opacity: .7; }
</style>`;

/** @type {{createHTML: (markup: string) => string}} */
const asIs = { createHTML: (markup) => markup };
const trusted = /** @type {any} */ (window).trustedTypes?.createPolicy("guest-frame", asIs) ?? asIs;

/** @type {WeakMap<Element, () => void>} */
const starters = new WeakMap();
// A frame is costly, so it is filled only when it comes near the screen.
const nearby = new IntersectionObserver((sightings) => {
  for (const { target } of sightings.filter((sighting) => sighting.isIntersecting)) {
    nearby.unobserve(target);
    starters.get(target)?.();
  }
}, { root: document.getElementById("main"), rootMargin: "1500px" });

/**
 * Gives a place for markup, and the function that fills it, as often as need be.
 * @param {(facts: {missed: boolean, blank: boolean}) => void} report hears of each filling
 * @param {boolean} [enlarged] makes it as high as its content, and fills it at once
 */
export function guestFrame(report, enlarged = false) {
  const [node, frame] = [element("div"), element("iframe", { title: "Output of the cell", className: enlarged ? "enlarged" : "" })];
  let [markup, loaded] = ["", false];
  const resizes = new ResizeObserver(() => requestAnimationFrame(() => fit(frame)));
  const draw = () => {
    frame.hidden = false;
    const { body, missed } = fill(frame, markup);
    const blank = !body.innerText.trim() && !body.querySelector("img[src], svg, hr, input, progress, meter, [style*=background i]");
    frame.hidden = blank && missed;
    resizes.disconnect();
    resizes.observe(body);
    fit(frame);
    report({ missed, blank });
  };
  const start = () => {
    frame.setAttribute("sandbox", sandbox);
    frame.addEventListener("load", () => {
      loaded = true;
      rootOf(frame)?.classList.toggle("enlarged", enlarged);
      draw();
    }, { once: true });
    frame.srcdoc = trusted.createHTML(emptyPage);
    node.append(frame);
  };
  if (enlarged) {
    start();
  } else {
    starters.set(node, start);
    nearby.observe(node);
  }
  /** @param {string} next */
  const show = (next) => {
    markup = next;
    if (loaded && frame.isConnected) draw();
  };
  return { node, show };
}

// A guest's elements can shadow their document's properties by name, so these are not looked up on it.
const { createElement, querySelector } = Document.prototype;
const { closest } = Element.prototype;
/** @type {(frame: HTMLIFrameElement) => HTMLElement | null} */
const rootOf = (frame) => frame.contentDocument && /** @type {HTMLElement} */ (querySelector.call(frame.contentDocument, ":root"));

/**
 * @param {HTMLIFrameElement} frame
 * @param {string} markup
 */
function fill(frame, markup) {
  const root = /** @type {HTMLElement} */ (rootOf(frame));
  // Nothing loads or runs in a template's document. Parsing a whole page there keeps the attributes of its body.
  const template = /** @type {HTMLTemplateElement} */ (createElement.call(root.ownerDocument, "template"));
  const page = /** @type {HTMLElement} */ (createElement.call(template.content.ownerDocument, "html"));
  page.innerHTML = trusted.createHTML(markup);
  const missed = disarm(page);
  const body = page.querySelector(":scope > body") ?? element("body");
  body.prepend(...page.querySelectorAll(":scope > head > style"));
  const coloured = hasColours(page);
  root.lastElementChild?.replaceWith(body);
  choosePaper(frame, root, body, coloured);
  return { body: /** @type {HTMLElement} */ (body), missed };
}

/** @param {HTMLIFrameElement} frame */
function fit(frame) {
  const root = rootOf(frame);
  if (!root || !frame.checkVisibility()) return;
  // Its holder keeps its height meanwhile, or the page could scroll.
  const holder = /** @type {HTMLElement} */ (frame.parentElement);
  holder.style.minHeight = `${frame.offsetHeight}px`;
  frame.style.height = `${minHeight}px`;
  root.style.overflowY = "hidden";
  const scrollbar = minHeight - root.clientHeight;
  frame.style.height = `${Math.max(root.scrollHeight, Math.ceil(root.getBoundingClientRect().height)) + scrollbar}px`;
  root.style.overflowY = holder.style.minHeight = "";
}

/** @param {Element} markup */
function hasColours(markup) {
  const coloured = markup.querySelector("svg, img[src], [color], [bgcolor], body[text], [style*=color i], [style*=background i]");
  return coloured !== null || [...markup.querySelectorAll("style")].some((style) => /color|background/i.test(style.textContent ?? ""));
}

/**
 * Colours of the guest's own get a white page in either theme, unless they were picked for a dark one.
 * @param {HTMLIFrameElement} frame
 * @param {HTMLElement} root
 * @param {Element} body
 * @param {boolean} coloured
 */
function choosePaper(frame, root, body, coloured) {
  /** @type {(scheme: string) => void} */
  const use = (scheme) => void (frame.style.colorScheme = root.style.colorScheme = scheme);
  for (const part of [frame, root]) part.classList.toggle("paper", coloured);
  use(coloured ? "light" : "");
  if (!coloured) return;
  const { backgroundColor, color } = getComputedStyle(body);
  const [behind, text] = [lightness(backgroundColor) ?? lightness(getComputedStyle(root).backgroundColor), lightness(color) ?? 0];
  if (behind === undefined ? text > 0.6 : behind < 0.45) return use("dark");
  const faint = countFaint(body, 1);
  if (!faint) return;
  use("dark");
  if (countFaint(body, 0) >= faint) use("light");
}

/**
 * Counts the texts, among the first few, that can hardly be told from what is behind them.
 * @param {Element} body
 * @param {number} paper its lightness
 */
function countFaint(body, paper) {
  /** @type {(node: Node) => Element | null} A form's fields can shadow this property too. */
  const parentOf = (node) => Reflect.get(Node.prototype, "parentElement", node);
  /** @type {(part: Element | null) => number} */
  const behind = (part) => (part ? (lightness(getComputedStyle(part).backgroundColor) ?? behind(parentOf(part))) : paper);
  const texts = document.createTreeWalker(body, NodeFilter.SHOW_TEXT);
  let faint = 0;
  for (let samples = 0; samples < maxSamples && texts.nextNode();) {
    const holder = /** @type {Element} */ (parentOf(texts.currentNode));
    if (!texts.currentNode.nodeValue?.trim() || closest.call(holder, "style, svg")) continue;
    samples++;
    if (Math.abs((lightness(getComputedStyle(holder).color) ?? Infinity) - behind(holder)) < 0.25) faint++;
  }
  return faint;
}

/**
 * Gives 0 for black and 1 for white, and nothing for a colour that is mostly clear or is not in RGB.
 * @param {string} colour
 */
function lightness(colour) {
  const [red, green, blue, alpha = 1] = (colour.match(/[\d.]+/g) ?? []).map(Number);
  return colour.startsWith("rgb") && alpha > 0.5 ? (0.3 * red + 0.59 * green + 0.11 * blue) / 255 : undefined;
}
