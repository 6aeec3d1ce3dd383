// Figures and names as people read them.

let skew = 0;

/**
 * Ages and TTLs go by the server's clock, as the browser's may be wrong.
 * @param {string} serverTime
 */
export function setClock(serverTime) {
  skew = Date.parse(serverTime) - Date.now();
}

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
 * Shows output as a terminal would leave it: no escape codes, and each progress bar in its last state.
 * @param {string} text
 */
export function settled(text) {
  const lines = text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "").replace(/\n$/, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}
