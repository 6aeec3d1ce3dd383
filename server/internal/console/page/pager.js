// The buttons that turn the pages of a long list.

import { element, setText, show } from "./dom.js";

/** @typedef {{matched: number, page: number, page_size: number}} Paging */

/**
 * Fills a bar, and gives the function that brings it up to date.
 * @param {HTMLElement} bar
 * @param {(page: number) => void} turnTo
 */
export function makePager(bar, turnTo) {
  let [current, last] = [0, 0];
  const range = element("span", { className: "quiet range" });
  const previous = element("button", { className: "push repeats", onclick: () => current > 0 && turnTo(--current) }, "Previous");
  const next = element("button", { className: "repeats", onclick: () => current < last && turnTo(++current) }, "Next");
  bar.append(range, previous, next);
  /** @param {Paging} paging */
  return ({ matched, page, page_size: size }) => {
    [current, last] = [page, Math.ceil(matched / size) - 1];
    show(bar, last > 0);
    const [from, to, all] = [page * size + 1, Math.min(matched, (page + 1) * size), matched].map((count) => count.toLocaleString("en"));
    setText(range, `${from}–${to} of ${all}`);
    previous.ariaDisabled = `${page === 0}`;
    next.ariaDisabled = `${page === last}`;
  };
}
