// Shows and downloads a sandbox's files, neither of which counts as use.

import { problemOf, request } from "./api.js";
import { openViewer } from "./dialogs.js";
import { element, save, setText } from "./dom.js";
import { bytes, visible } from "./format.js";
import { attempt } from "./notices.js";

const maxText = 64 << 10;
const maxPicture = 8 << 20;

/** @type {(path: string) => string} */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @type {(sandbox: string, path: string, signal?: AbortSignal) => Promise<Response>} */
const read = (sandbox, path, signal) => request("GET", `console/sandboxes/${sandbox}/files/${encodeURIComponent(path)}`, { signal });

/**
 * A link could not carry the token, so the file comes by way of a blob. Its type is the server's, which no browser shows as a page.
 * @param {string} sandbox
 * @param {string} path
 * @param {(text: string) => void} [complain] hears "" at the start, and then of any failure
 */
export function download(sandbox, path, complain) {
  const name = visible(baseName(path));
  return attempt(sandbox, `download ${name}`, async (notice) => {
    notice.working(`Downloading ${name}…`);
    complain?.("");
    try {
      save(await (await read(sandbox, path)).blob(), baseName(path));
    } catch (error) {
      complain?.(`Could not download it. ${problemOf(error).message}`);
      throw error;
    }
    notice.clear();
  });
}

/**
 * Shows a picture, or the start of a text. HTML and SVG count as text.
 * @param {string} sandbox
 * @param {import("./types.js").FileInfo} file
 */
export async function preview(sandbox, { path, size }) {
  // The dialog covers the page's messages.
  const failure = element("p", { className: "notice bad", role: "alert" });
  const saver = element("button", { onclick: () => download(sandbox, path, (text) => setText(failure, text)) }, "Download");
  const { note, body, closed } = openViewer(visible(baseName(path)), saver);
  note.after(failure);
  /** @type {(remark: string) => void} */
  const describe = (remark) => setText(note, [bytes(size), remark].filter(Boolean).join(" · "));
  const format = /\.(png|jpe?g|gif|webp)$/i.exec(path)?.[1];
  if (format && size > maxPicture) return describe(`A picture of over ${bytes(maxPicture)} is not shown here.`);
  describe("Loading…");
  try {
    const start = await readPast(await read(sandbox, path, closed), format ? maxPicture : maxText);
    describe(await (format ? showPicture(body, start, format) : showText(body, start)));
    body.scrollTo(0, 0); // Firefox gives a new dialog the last one's position
  } catch (error) {
    describe(`Could not read it. ${problemOf(error).message}`);
  }
}

/**
 * Reads a body until it ends or has passed limit.
 * @param {Response} response
 * @param {number} limit
 */
async function readPast(response, limit) {
  const reader = /** @type {ReadableStream} */ (response.body).getReader();
  const pieces = [];
  for (let size = 0; size <= limit;) {
    const { value, done } = await reader.read();
    if (done) break;
    pieces.push(value);
    size += value.length;
  }
  await reader.cancel();
  return new Blob(pieces);
}

/**
 * Gives what there is to remark on.
 * @type {(body: HTMLElement, content: Blob, format: string) => Promise<string>}
 */
const showPicture = (body, content, format) => new Promise((resolve) => {
  const [reader, picture] = [new FileReader(), element("img", { alt: "The picture" })];
  picture.onerror = () => resolve("This picture is damaged, or is not what its name says.");
  picture.onload = () => {
    body.append(picture);
    resolve(`${picture.naturalWidth} × ${picture.naturalHeight}`);
  };
  reader.onloadend = () => (picture.src = `${reader.result}`);
  reader.readAsDataURL(new Blob([content], { type: `image/${format}` }));
});

/**
 * Gives what there is to remark on.
 * @param {HTMLElement} body
 * @param {Blob} content
 */
async function showText(body, content) {
  const text = await content.slice(0, maxText).text();
  if (!text) return "This file is empty.";
  if (text.includes("\0")) return "This file is not text, and cannot be shown here.";
  body.append(element("pre", {}, text));
  return content.size > maxText ? `These are the first ${bytes(maxText)}.` : "";
}
