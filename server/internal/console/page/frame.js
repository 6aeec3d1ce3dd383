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
const maxHeight = 480;

const blank = `<!doctype html>
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta http-equiv="x-dns-prefetch-control" content="off">
<style>
  :root { color-scheme: light dark; overflow: hidden; }
  body { margin: 0; font: 13px/1.45 Inter, system-ui, sans-serif; }
  main { --text: #211e23; --line: #e4e1dd; --stripe: #f9f8f7; --accent: #7440a8; }
  main { box-sizing: border-box; max-height: ${maxHeight}px; overflow: auto; color: var(--text); }
  main:focus-visible { outline: 2px solid var(--accent); outline-offset: -2px; }
  @media (prefers-color-scheme: dark) {
    main:not(.paper) { --text: #ebe7ee; --line: #38333e; --stripe: #252229; --accent: #c6a0f0; }
    .paper { width: fit-content; max-width: 100%; padding: 8px; border-radius: 6px; background: #fff; color-scheme: light; }
  }
  img, main > svg { max-width: 100%; height: auto; vertical-align: middle; }
  table { border: 0; border-collapse: collapse; font-variant-numeric: tabular-nums; }
  th, td { padding: 4px 12px; border: 0; text-align: right; white-space: nowrap; }
  th { font-weight: 600; }
  thead { border-bottom: 1px solid var(--line); }
  tbody tr:nth-child(even) { background: var(--stripe); }
  table + p { margin: 6px 12px 0; font-size: 12px; opacity: .7; }
</style>
<main tabindex="0"></main>`;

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

/** @param {string} markup */
export function guestFrame(markup) {
  const holder = element("div");
  starters.set(holder, () => {
    const frame = element("iframe", { title: "Output of the cell" });
    frame.setAttribute("sandbox", sandbox);
    frame.addEventListener("load", () => fill(frame, markup), { once: true });
    frame.srcdoc = trusted.createHTML(blank);
    holder.append(frame);
  });
  nearby.observe(holder);
  return holder;
}

/**
 * @param {HTMLIFrameElement} frame
 * @param {string} markup
 */
function fill(frame, markup) {
  const inner = /** @type {Document} */ (frame.contentDocument);
  const main = /** @type {HTMLElement} */ (inner.querySelector("main"));
  const template = inner.createElement("template"); // in which nothing loads or runs
  template.innerHTML = trusted.createHTML(markup);
  disarm(template.content);
  main.classList.toggle("paper", hasColours(template.content));
  main.append(template.content);
  const fit = () => frame.style.setProperty("height", `${Math.min(maxHeight, Math.ceil(main.getBoundingClientRect().height))}px`);
  fit();
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(main);
}

/**
 * Colours of the guest's own were picked for a white page, so they get one in the dark theme too.
 * @param {DocumentFragment} markup
 */
function hasColours(markup) {
  const coloured = markup.querySelector("svg, img, [color], [bgcolor], [style*=color i], [style*=background i]");
  return coloured !== null || [...markup.querySelectorAll("style")].some((style) => /color|background/i.test(style.textContent ?? ""));
}
