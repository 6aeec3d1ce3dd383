// Reads and writes JSON without rounding the integers that are too large for a number, such as ids.

/** @type {{rawJSON?: (text: string) => unknown}} */
const { rawJSON } = /** @type {any} */ (JSON);
const largeInteger = /[:,[]-?(\d{17}|9\d{15})/;

/** @type {WeakMap<object, Map<string, string>>} The digits of each rounded number, by its holder and its key. */
const digits = new WeakMap();

/**
 * Gives what JSON.parse gives, and notes the digits that are lost in it.
 * @param {string} text
 */
export function parse(text) {
  if (!rawJSON || !largeInteger.test(text)) return JSON.parse(text);
  try {
    return JSON.parse(text, function (key, value, { source = "" } = {}) {
      if (!Number.isSafeInteger(value) && /^-?\d+$/.test(source)) digits.set(this, (digits.get(this) ?? new Map()).set(key, source));
      return value;
    });
  } catch {
    return JSON.parse(text); // a reviver runs out of stack on deep nesting
  }
}

/**
 * A replacer for JSON.stringify, which puts those digits back.
 * @this {object}
 * @param {string} key
 * @param {unknown} value
 */
export function exact(key, value) {
  const source = digits.get(this)?.get(key);
  return source ? rawJSON?.(source) : value;
}
