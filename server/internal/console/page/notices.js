// Tells the user. A message belongs to a sandbox, and shows only while that one is in view.

import { problemOf } from "./api.js";
import { $, KeyedList, element, setText } from "./dom.js";
import { currentRoute } from "./route.js";

/** @typedef {{notice: Notice, text: string, bad: boolean}} Message */

const maxMessages = 100;
const readingTime = 8000;

/** @type {Message[]} */
let messages = [];

const list = new KeyedList($("messages"), (/** @type {Message} */ message) => message.notice, ({ notice }) => {
  const text = element("p");
  const node = element("div", {}, text, element("button", { className: "plain", ariaLabel: "Dismiss", onclick: () => notice.clear() }, "×"));
  /** @param {Message} message */
  const update = (message) => {
    node.className = message.bad ? "notice bad" : "notice";
    setText(text, message.text);
  };
  return { node, update };
}, $("title"));

const render = () => list.update(messages.filter(({ notice }) => notice.sandbox === currentRoute().id));
addEventListener("hashchange", render);

/** The place for what there is to say of one action. */
export class Notice {
  #fading = 0;

  /**
   * @param {string} sandbox "" stands for the pages of no sandbox
   * @param {string} [topic] lets a new attempt take the last one's message away
   */
  constructor(sandbox, topic) {
    this.sandbox = sandbox;
    this.topic = topic;
    if (topic) messages.find(({ notice }) => notice.sandbox === sandbox && notice.topic === topic)?.notice.clear();
  }

  /** @param {string} text stays until there is other news */
  working(text) {
    this.#say(text, false);
  }

  /** @param {string} text goes once there has been time to read it */
  done(text) {
    this.#say(text, false);
    const fade = () => (currentRoute().id === this.sandbox && !document.hidden ? this.clear() : wait());
    const wait = () => void (this.#fading = setTimeout(fade, readingTime));
    wait();
  }

  /**
   * Stays until it is dismissed.
   * @param {string} text what failed, such as "Could not upload a.csv."
   * @param {unknown} [error]
   */
  failed(text, error) {
    this.#say(error ? `${text} ${problemOf(error).message}` : text, true);
  }

  clear() {
    this.#say("", false);
  }

  /**
   * @param {string} text
   * @param {boolean} bad
   */
  #say(text, bad) {
    clearTimeout(this.#fading);
    const at = messages.findIndex(({ notice }) => notice === this);
    messages = messages.toSpliced(at < 0 ? messages.length : at, 1, ...(text ? [{ notice: this, text, bad }] : [])).slice(-maxMessages);
    render();
  }
}

/** @type {Set<string>} */
const underWay = new Set();

/**
 * Does something to a sandbox, unless the same is under way, and says so if it fails.
 * @param {string} sandbox
 * @param {string} verb completes "Could not"
 * @param {(notice: Notice) => Promise<unknown>} action
 */
export async function attempt(sandbox, verb, action) {
  const key = `${sandbox} ${verb}`;
  if (underWay.has(key)) return;
  underWay.add(key);
  const notice = new Notice(sandbox, verb);
  await action(notice).catch((error) => notice.failed(`Could not ${verb}.`, error));
  underWay.delete(key);
}

/**
 * Speaks to screen readers alone.
 * @param {string} text
 */
export function announce(text) {
  $("announcer").textContent = text;
}
