// Browses a sandbox's files.

import { Poller, homeOf, request } from "./api.js";
import { $, KeyedList, element, setText } from "./dom.js";
import { bytes, secondsSince, span, visible } from "./format.js";
import { attempt } from "./notices.js";
import { makePager } from "./pager.js";
import { baseName, download, preview } from "./preview.js";
import { linkTo } from "./route.js";
import { itemsOf, pickFiles, upload } from "./upload.js";

/** @typedef {import("./types.js").FileInfo} FileInfo */

const maxLinks = 8;
const noFiles = { files: [], matched: 0, page: 0, page_size: 1 };
/** @type {Record<string, string>} */
const excuses = { file_not_found: "This folder is not there.", paused: "Resume the sandbox to see its files." };

let [sandbox, folder, page] = ["", "", 0];
let visits = 0;

const rows = new KeyedList($("file-rows"), (/** @type {FileInfo} */ file) => JSON.stringify([file.type, file.path, file.target]), makeRow, $("crumbs"));
const showPaging = makePager($("file-pager"), (page) => {
  $("main").scrollTop = 0;
  location.assign(linkTo(sandbox, "files", folder, `${page + 1}`));
});
const poller = new Poller(3000, () => `console/sandboxes/${sandbox}/files?${new URLSearchParams({ path: folder, page: `${page}` })}`, render, (problem) => {
  if (problem.status) render(noFiles, excuses[problem.code] ?? problem.message);
});

/** @param {import("./route.js").Route} route whose folder, if it is "", stands for the one in which cells run */
export async function showFiles(route) {
  hideFiles();
  const visit = visits;
  if (route.id !== sandbox || route.folder !== folder) render(noFiles, "Loading…");
  ({ id: sandbox, folder, page } = route);
  const path = folder || (await homeOf(sandbox).catch(() => ({ folder: "." }))).folder; // a failure shows in the listing
  if (visit !== visits) return;
  folder = path;
  const root = ["/home/user", "/tmp"].find((root) => `${folder}/`.startsWith(`${root}/`));
  const steps = [root ?? ".", ...folder.slice(root?.length).split("/").filter((name) => name !== "" && name !== ".")];
  $("root").value = steps[0];
  if ($("crumbs").contains(document.activeElement)) $("crumbs").focus();
  $("crumbs").replaceChildren(...steps.map((name, depth) =>
    element("a", { href: linkTo(sandbox, "files", steps.slice(root ? 0 : 1, depth + 1).join("/") || ".") }, name === "." ? "workspace" : visible(name))));
  poller.start();
}

export function hideFiles() {
  visits++;
  poller.stop();
}

/**
 * @param {import("./pager.js").Paging & {files: FileInfo[]}} listing
 * @param {string} [empty]
 */
function render(listing, empty = "This folder is empty. Drop files or folders here to upload them.") {
  rows.update(listing.files);
  showPaging(listing);
  $("file-list").hidden = listing.files.length === 0;
  setText($("files-note"), listing.files.length ? "" : empty);
}

/** @param {FileInfo} first */
function makeRow(first) {
  const { path, type, target = "" } = first;
  const name = visible(baseName(path));
  const [label, size, changed, action] = [element("td"), element("td"), element("td"), element("td")];
  let latest = first;
  if (type === "directory") {
    label.append(element("a", { className: "name", href: linkTo(sandbox, "files", path) }, `${name}/`));
  } else if (type === "file") {
    label.append(element("button", { className: "name", onclick: () => preview(sandbox, latest) }, name));
    action.append(element("button", { className: "plain", ariaLabel: `Download ${name}`, onclick: () => download(sandbox, path) }, "Download"));
  } else if (type === "symlink") {
    label.append(element("button", { className: "name", onclick: () => follow(first) }, name, element("span", { className: "quiet" }, ` → ${visible(target)}`)));
  } else {
    label.append(element("span", { className: "name quiet" }, name));
  }
  /** @param {FileInfo} file */
  const update = (file) => {
    latest = file;
    setText(size, { file: bytes(file.size), directory: "", symlink: "link" }[type] ?? "special");
    setText(changed, `${span(secondsSince(file.modified))} ago`);
  };
  return { node: element("tr", {}, label, size, changed, action), update };
}

/**
 * Opens what a link leads to. The server refuses what lies outside the sandbox's own folders.
 * @param {FileInfo} link
 */
function follow(link) {
  const [id, visit] = [sandbox, visits];
  return attempt(id, `follow ${visible(baseName(link.path))}`, async (notice) => {
    let file = link;
    for (let step = 0; file.type === "symlink" && step < maxLinks; step++) {
      const { path, target = "" } = file;
      const query = new URLSearchParams({ path: target.startsWith("/") ? target : path.slice(0, path.lastIndexOf("/") + 1) + target });
      file = await (await request("GET", `v1/sandboxes/${id}/stat?${query}`, { headers: { "Cellar-Peek": "true" } })).json();
    }
    if (visit !== visits) return;
    if (file.type === "directory") location.assign(linkTo(id, "files", file.path));
    else if (file.type === "file") preview(id, file);
    else notice.failed(`${visible(baseName(link.path))} leads to no file or folder.`);
  });
}

/** Gives a function that uploads to the folder now in view, wherever the user has gone when it is called. */
function receiver() {
  const [id, path] = [sandbox, folder];
  return (/** @type {import("./upload.js").Item[]} */ items) => upload(id, path, items).then(() => poller.hurry());
}

$("root").addEventListener("change", () => location.assign(linkTo(sandbox, "files", $("root").value)));
$("upload").addEventListener("click", () => pickFiles(receiver()));
$("upload-folder").addEventListener("click", () => pickFiles(receiver(), true));
for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault(); // or the browser would leave the console for the file
    const wanted = $("files").checkVisibility();
    $("files").classList.toggle("dropping", wanted && type === "dragover");
    if (!wanted) event.dataTransfer.dropEffect = "none";
    else if (type === "drop") itemsOf(event.dataTransfer).then(receiver());
  });
}
