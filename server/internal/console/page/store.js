// What the tab remembers through a reload. Where storage is turned off or full, it lasts only until then.

const prefix = "cellar.";
/** @type {Map<string, any>} */
const kept = new Map();

/** @param {() => void} use */
function withStorage(use) {
  try {
    use();
  } catch {
    // The map stands in.
  }
}

withStorage(() => {
  for (const [key, text] of Object.entries(sessionStorage)) {
    if (key.startsWith(prefix)) withStorage(() => kept.set(key.slice(prefix.length), JSON.parse(text)));
  }
});

/** @type {(name: string) => any} */
export const recall = (name) => kept.get(name);

/** @type {() => string[]} */
export const keptNames = () => [...kept.keys()];

/**
 * @param {string} name
 * @param {unknown} value
 */
export function remember(name, value) {
  kept.set(name, value);
  withStorage(() => sessionStorage.setItem(prefix + name, JSON.stringify(value)));
}

/** @param {string} name */
export function forget(name) {
  kept.delete(name);
  withStorage(() => sessionStorage.removeItem(prefix + name));
}

export const forgetAll = () => keptNames().forEach(forget);
