// Moves files between the browser and a sandbox.

import { get, homeOf, problemOf, request } from "./api.js";
import { $, element, setText } from "./dom.js";
import { bytes, counted, visible } from "./format.js";
import { complain, confirmed, tell } from "./notices.js";

const maxPreviewText = 64 << 10;
const maxPreviewPicture = 8 << 20;
// Saving starts a moment after the click, and gives no sign.
const saveGrace = 60_000;

/** @type {(path: string) => string} */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @type {(sandbox: string, path: string) => string} */
export const listingPath = (sandbox, path) => `console/sandboxes/${sandbox}/files?${new URLSearchParams({ path })}`;

/** @type {(sandbox: string, path: string) => Promise<Response>} */
const read = (sandbox, path) => request("GET", `console/sandboxes/${sandbox}/files/${encodeURIComponent(path)}`);

/** @param {(files: File[]) => void} take */
export function pickFiles(take) {
  const picker = $("picker");
  picker.value = "";
  picker.onchange = () => take([...picker.files]);
  picker.click();
}

/**
 * @param {string} sandbox
 * @param {string} folder "" stands for the one in which cells run
 * @param {File[]} files
 */
export async function upload(sandbox, folder, files) {
  folder ||= (await homeOf(sandbox)).folder;
  const sent = [];
  for (const file of files) {
    const [name, path] = [visible(file.name), folder === "." ? file.name : `${folder}/${file.name}`];
    try {
      if ((await exists(sandbox, path)) && !(await confirmed(`Replace ${name}?`, "The sandbox already has a file of that name.", "Replace"))) continue;
      tell(`Uploading ${name} (${bytes(file.size)})…`);
      await request("PUT", `v1/sandboxes/${sandbox}/files/${encodeURIComponent(path)}`, { body: file });
    } catch (error) {
      return complain(`Could not upload ${name}.`, error);
    }
    sent.push(name);
  }
  if (sent.length) tell(`Uploaded ${sent.length === 1 ? sent[0] : counted(sent.length, "file")} to ${folder === "." ? "the workspace" : visible(folder)}.`);
}

/** @type {(sandbox: string, path: string) => Promise<boolean>} */
const exists = (sandbox, path) => get(listingPath(sandbox, path)).then(
  () => true,
  (error) => (problemOf(error).code === "file_not_found" ? false : Promise.reject(error)),
);

/**
 * A link could not carry the token, so the file comes by way of a blob. Its type is the server's, which no browser shows as a page.
 * @param {string} sandbox
 * @param {string} path
 */
export async function download(sandbox, path) {
  const name = visible(baseName(path));
  try {
    tell(`Downloading ${name}…`);
    const href = URL.createObjectURL(await (await read(sandbox, path)).blob());
    element("a", { href, download: baseName(path) }).click();
    setTimeout(() => URL.revokeObjectURL(href), saveGrace);
    tell("");
  } catch (error) {
    complain(`Could not download ${name}.`, error);
  }
}

/**
 * Shows a picture, or the start of a text. HTML and SVG count as text.
 * @param {string} sandbox
 * @param {string} path
 */
export async function preview(sandbox, path) {
  const format = /\.(png|jpe?g|gif|webp)$/i.exec(path)?.[1];
  const limit = format ? maxPreviewPicture : maxPreviewText;
  try {
    const start = await readPast(await read(sandbox, path), limit);
    const parts = format && start.size <= limit ? [await pictureOf(start, format)] : await textOf(start);
    setText($("preview-title"), visible(baseName(path)));
    $("preview-body").replaceChildren(...parts);
    if (!$("preview").open) $("preview").showModal();
  } catch (error) {
    complain(`Could not read ${visible(baseName(path))}.`, error);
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

/** @type {(content: Blob, format: string) => Promise<HTMLElement>} */
const pictureOf = (content, format) => new Promise((resolve) => {
  const reader = new FileReader();
  reader.onloadend = () => resolve(element("img", { src: `${reader.result}`, alt: "The picture" }));
  reader.readAsDataURL(new Blob([content], { type: `image/${format}` }));
});

/** @param {Blob} content */
async function textOf(content) {
  /** @type {(text: string) => HTMLElement} */
  const note = (text) => element("p", { className: "empty" }, text);
  const text = await content.slice(0, maxPreviewText).text();
  if (!text) return [note("This file is empty.")];
  if (text.includes("\0")) return [note("This file cannot be shown here. Download it instead.")];
  return [element("pre", {}, text), note(content.size > maxPreviewText ? `These are the first ${bytes(maxPreviewText)}.` : "")];
}

$("preview-close").addEventListener("click", () => $("preview").close());
