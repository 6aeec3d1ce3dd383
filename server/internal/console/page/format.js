// Figures and names as people read them.

let skew = 0;
let serverStart = 0;

/**
 * Ages and TTLs go by the server's clock, as the browser's may be wrong.
 * @param {import("./types.js").Clock} clock
 */
export function setClock(clock) {
  skew = Date.parse(clock.now) - Date.now();
  serverStart = Date.parse(clock.started);
}

/** @type {(time: string) => boolean} */
export const restartedSince = (time) => Date.parse(time) < serverStart;

export const now = () => Date.now() + skew;

/** @type {(time: string) => number} */
export const secondsSince = (time) => (now() - Date.parse(time)) / 1000;

/**
 * @param {number} seconds
 * @param {number} [parts] how many units to give
 */
export function span(seconds, parts = 1) {
  const whole = Math.max(0, Math.floor(seconds));
  const amounts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const first = whole ? amounts.findIndex(Boolean) : 3;
  return amounts.map((amount, i) => amount + "dhms"[i]).slice(first, first + parts).join(" ");
}

/**
 * Gives a setting in full, where span would round it.
 * @param {number} seconds
 */
export function exactSpan(seconds) {
  const amounts = [Math.floor(seconds / 86400), Math.floor(seconds / 3600) % 24, Math.floor(seconds / 60) % 60, Number((seconds % 60).toFixed(6))];
  return amounts.flatMap((amount, i) => (amount ? `${amount} ${["d", "h", "min", "s"][i]}` : [])).join(" ");
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return ms < 60_000 ? `${(ms / 1000).toFixed(1)} s` : span(ms / 1000, 2);
}

/** @param {number | undefined} count */
export function bytes(count) {
  if (count === undefined) return "–";
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  const amount = count / 1024 ** unit;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

/** @type {(share: number | undefined) => string} */
export const percent = (share) => (share === undefined ? "–" : `${Math.round(share * 100)}%`);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(text: string) => string} */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");

/**
 * Spells out the characters with which one name could pose as another.
 * @param {string} name
 */
export function visible(name) {
  return name.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * Splits a name before the word in which it parts from the most similar of the others, so that the start can give way to what tells them apart.
 * @param {string} name
 * @param {string[]} others
 */
export function splitShared(name, others) {
  const letters = [...name];
  const shared = Math.max(0, ...others.filter((other) => other !== name).map((other) => {
    const theirs = [...other];
    const parting = letters.findIndex((letter, i) => letter !== theirs[i]);
    return parting < 0 ? letters.length : parting;
  }));
  let cut = shared;
  while (cut > 0 && shared - cut < 6 && /[\p{L}\p{N}]/u.test(letters[cut - 1])) cut--;
  return cut < 5 ? ["", name] : [letters.slice(0, cut).join(""), letters.slice(cut).join("")];
}

/**
 * Names the first few of a list, and counts the rest.
 * @param {string[]} names
 * @param {number} most
 * @param {number} [unnamed] how many more there are
 */
export function listed(names, most, unnamed = 0) {
  const more = unnamed + Math.max(0, names.length - most);
  return names.slice(0, most).map(visible).join(", ") + (more ? ` and ${more.toLocaleString("en")} more` : "");
}

/** Colours, links, titles and the like. Moving up is not among them, as nested progress bars rely on it. */
const inertCodes = /\x1b(?:\[(?!\d*A)[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)/g;

/**
 * Shows output as a terminal would leave it: no escape codes, and each progress bar in its last state.
 * @param {string} text
 */
export function settled(text) {
  /** @type {string[][]} Each line stays in pieces, so that a backspace does not copy all of it. */
  const lines = [[]];
  // How much of its line the next text writes over.
  let [row, back] = [0, 0];
  for (const part of text.replace(inertCodes, "").split(/([\n\r\x08]|\x1b\[\d*A)/).filter(Boolean)) {
    const up = /^\x1b\[(\d*)A$/.exec(part);
    if (up) row = Math.max(0, row - (Number(up[1]) || 1));
    else if (part === "\n") lines[++row] ??= [];
    if (up || part === "\n" || part === "\r") back = Infinity;
    else if (part === "\b") back++;
    else {
      erase(lines[row], back);
      lines[row].push(part);
      back = 0;
    }
  }
  const texts = lines.map((pieces) => pieces.join(""));
  if (texts.length > 1 && !texts.at(-1)?.trim()) texts.pop();
  return texts.join("\n");
}

/**
 * Takes characters off the end of a line.
 * @param {string[]} pieces
 * @param {number} count
 */
function erase(pieces, count) {
  while (count > 0 && pieces.length) {
    const last = pieces.pop() ?? "";
    if (last.length > count) pieces.push(last.slice(0, -count));
    count -= last.length;
  }
}
