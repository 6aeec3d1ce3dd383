// Colours Python, roughly.

import { element } from "./dom.js";

const maxLength = 20_000;
const keywords = "False None True and as assert async await break class continue def del elif else except finally for from " +
  "global if import in is lambda nonlocal not or pass raise return try while with yield";
const kinds = ["comment", "string", "number", "keyword"];
// A string need not end, so that no match fails after a long search.
const token = new RegExp([
  /(#.*)/.source,
  /("""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)/.source,
  /\b(\d[\w.]*)/.source,
  `\\b(${keywords.replaceAll(" ", "|")})\\b`,
].join("|"), "g");

/** @param {string} code */
export function highlight(code) {
  const coloured = new DocumentFragment();
  let end = 0;
  for (const match of code.slice(0, maxLength).matchAll(token)) {
    coloured.append(code.slice(end, match.index), element("span", { className: kinds[match.slice(1).findIndex(Boolean)] }, match[0]));
    end = match.index + match[0].length;
  }
  coloured.append(code.slice(end));
  return coloured;
}
