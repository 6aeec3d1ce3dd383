// Builds and updates elements. Strings only ever become text nodes.

/** @type {(id: string) => any} */
export const $ = (id) => document.getElementById(id);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @param {...(Node | string)} children
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Leaves unchanged text alone, so that a selection in it survives.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * @param {Element} link
 * @param {boolean} current
 */
export function setCurrent(link, current) {
  if (current) link.setAttribute("aria-current", "page");
  else link.removeAttribute("aria-current");
}

/**
 * Hides an element, or shows it. Focus that was in it goes to the page's title.
 * @param {HTMLElement} part
 * @param {boolean} shown
 */
export function show(part, shown) {
  if (!shown && part.contains(document.activeElement)) $("title").focus({ preventScroll: true });
  part.hidden = !shown;
}

/**
 * Keeps one child for each item. A child that stays is never made again, and is moved
 * only if the order changes, as that loses its scroll position and its frames.
 * @template Item
 */
export class KeyedList {
  /** @type {Map<unknown, {node: HTMLElement, update: (item: Item) => void}>} */
  #views = new Map();

  /**
   * @param {HTMLElement} parent
   * @param {(item: Item) => unknown} keyOf
   * @param {(item: Item) => {node: HTMLElement, update: (item: Item) => void}} make
   * @param {HTMLElement} refuge takes the focus when its child goes and has no neighbour
   */
  constructor(parent, keyOf, make, refuge) {
    this.parent = parent;
    this.keyOf = keyOf;
    this.make = make;
    this.refuge = refuge;
  }

  /** @param {Item[]} items */
  update(items) {
    const keys = new Set(items.map(this.keyOf));
    const active = document.activeElement;
    const focused = [...this.parent.children].findIndex((child) => child.contains(active));
    for (const [key, view] of this.#views) {
      if (keys.has(key)) continue;
      view.node.remove();
      this.#views.delete(key);
    }
    let next = this.parent.firstElementChild;
    for (const item of items) {
      const view = this.#views.get(this.keyOf(item)) ?? this.make(item);
      if (view.node === next) next = view.node.nextElementSibling;
      else this.parent.insertBefore(view.node, next);
      this.#views.set(this.keyOf(item), view);
      view.update(item);
    }
    if (focused >= 0 && !this.parent.contains(document.activeElement)) {
      const heir = active?.isConnected ? active : this.parent.children[Math.min(focused, items.length - 1)]?.querySelector("a, button");
      (heir instanceof HTMLElement ? heir : this.refuge).focus({ preventScroll: true });
    }
  }
}

/**
 * Hands the user a file.
 * @param {Blob} content of a type that no browser shows as a page
 * @param {string} name
 */
export function save(content, name) {
  const href = URL.createObjectURL(content);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000); // saving starts a moment after the click, and gives no sign
}
