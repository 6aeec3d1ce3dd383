// Browses a sandbox's files.

import { Poller, homeOf } from "./api.js";
import { $, KeyedList, element, setText } from "./dom.js";
import { bytes, counted, secondsSince, span, visible } from "./format.js";
import { linkTo } from "./route.js";
import { baseName, download, listingPath, pickFiles, preview, upload } from "./transfer.js";

/** @typedef {import("./types.js").FileInfo} FileInfo */

let [sandbox, folder] = ["", ""];
let visits = 0;

const rows = new KeyedList($("file-rows"), (/** @type {FileInfo} */ file) => `${file.type} ${file.path}`, makeRow, $("crumbs"));
const poller = new Poller(3000, () => listingPath(sandbox, folder), render, (problem) => {
  if (problem.status) render({ files: [], omitted: 0 }, problem.code === "file_not_found" ? "This folder is not there." : problem.message);
});

/**
 * @param {string} id
 * @param {string} path "" stands for the folder in which cells run
 */
export async function showFiles(id, path) {
  hideFiles();
  const visit = visits;
  [sandbox, folder] = [id, path];
  render({ files: [], omitted: 0 }, "Loading…");
  path ||= (await homeOf(id)).folder;
  if (visit !== visits) return;
  folder = path;
  const root = ["/home/user", "/tmp"].find((root) => `${folder}/`.startsWith(`${root}/`));
  const steps = [root ?? ".", ...folder.slice(root?.length).split("/").filter((name) => name !== "" && name !== ".")];
  $("root").value = steps[0];
  if ($("crumbs").contains(document.activeElement)) $("crumbs").focus();
  $("crumbs").replaceChildren(...steps.map((name, depth) =>
    element("a", { href: linkTo(id, "files", steps.slice(root ? 0 : 1, depth + 1).join("/") || ".") }, name === "." ? "workspace" : visible(name))));
  poller.start();
}

export function hideFiles() {
  visits++;
  poller.stop();
}

/**
 * @param {{files: FileInfo[], omitted: number}} listing
 * @param {string} [empty]
 */
function render({ files, omitted }, empty = "This folder is empty. Drop files here to upload them.") {
  rows.update(files);
  $("file-list").hidden = files.length === 0;
  setText($("files-note"), omitted ? `${counted(omitted, "more file")} not shown.` : files.length ? "" : empty);
}

/** @param {FileInfo} first */
function makeRow({ path, type }) {
  const name = visible(baseName(path));
  const [label, size, changed, action] = [element("td", { title: name }), element("td"), element("td"), element("td")];
  if (type === "directory") {
    label.append(element("a", { className: "name", href: linkTo(sandbox, "files", path) }, `${name}/`));
  } else if (type === "file") {
    label.append(element("button", { className: "name", onclick: () => preview(sandbox, path) }, name));
    action.append(element("button", { className: "plain", ariaLabel: `Download ${name}`, onclick: () => download(sandbox, path) }, "Download"));
  } else {
    label.append(element("span", { className: "name quiet" }, name));
  }
  /** @param {FileInfo} file */
  const update = (file) => {
    setText(size, { file: bytes(file.size), directory: "", symlink: "link" }[type] ?? "special");
    setText(changed, `${span(secondsSince(file.modified))} ago`);
  };
  return { node: element("tr", {}, label, size, changed, action), update };
}

/** @param {File[]} files */
async function receive(files) {
  await upload(sandbox, folder, files);
  poller.hurry();
}

$("root").addEventListener("change", () => location.assign(linkTo(sandbox, "files", $("root").value)));
$("upload").addEventListener("click", () => pickFiles(receive));
for (const type of ["dragover", "dragleave", "drop"]) {
  $("files").addEventListener(type, (/** @type {DragEvent} */ event) => {
    event.preventDefault();
    $("files").classList.toggle("dropping", type === "dragover");
    if (type === "drop") receive([...(event.dataTransfer?.files ?? [])]);
  });
}
