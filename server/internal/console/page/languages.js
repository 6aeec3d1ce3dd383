// What the box can run. "shell" is a command, which has no kernel.

/** @type {Record<string, {label: string, magic: string}>} The magic runs it in a Python notebook. */
export const languages = {
  python: { label: "Python", magic: "" },
  javascript: { label: "JavaScript", magic: "%%script node" },
  typescript: { label: "TypeScript", magic: "%%script node --input-type=module-typescript" },
  bash: { label: "Bash", magic: "%%bash" },
  r: { label: "R", magic: "%%script R --no-echo --no-save" },
  shell: { label: "Command", magic: "%%bash" },
};

/** @type {(language: string) => string} */
export const defaultKernel = (language) => (language === "python" ? "default" : `${language}:default`);

/**
 * Gives a call's language, and its kernel's name within that.
 * @param {import("./types.js").Entry} entry
 */
export function languageOf({ shell, kernel = "default" }) {
  const [prefix, name] = kernel.split(":");
  if (shell) return { language: "shell", name: "default" };
  return name && Object.hasOwn(languages, prefix) ? { language: prefix, name } : { language: "python", name: kernel };
}
