// Sends files and folders to a sandbox. One that fails keeps none of the others back.

import { Problem, get, homeOf, post, problemOf, request } from "./api.js";
import { confirmed } from "./dialogs.js";
import { $ } from "./dom.js";
import { bytes, counted, listed, visible } from "./format.js";
import { Notice } from "./notices.js";
import { currentRoute } from "./route.js";

/** @typedef {{path: string, file?: File, unreadable?: boolean}} Item One with no file is an empty folder. */

const maxItems = 2000;
const maxNamed = 50;

let uploads = 0;
addEventListener("beforeunload", (event) => {
  if (uploads > 0) event.preventDefault();
});

/**
 * @param {(items: Item[]) => void} take
 * @param {boolean} [folder] asks for a folder in place of files
 */
export function pickFiles(take, folder = false) {
  // A new input each time, as Firefox opens no picker for one that it thinks still has one open.
  const picker = Object.assign(document.createElement("input"), { id: "picker", type: "file", multiple: true, webkitdirectory: folder, hidden: true });
  $("picker").replaceWith(picker);
  picker.onchange = () => take([...(picker.files ?? [])].map((file) => ({ path: file.webkitRelativePath || file.name, file })));
  picker.click();
}

/**
 * Gives what was dropped, with all that is in its folders. It stops looking once that is too much to upload.
 * @param {DataTransfer} dropped
 */
export async function itemsOf(dropped) {
  /** @type {Item[]} */
  const items = [];
  /** @param {FileSystemEntry} entry */
  const walk = async (entry) => {
    const path = entry.fullPath.slice(1);
    if (items.length > maxItems) return;
    try {
      if (entry.isFile) return void items.push({ path, file: await new Promise((...ends) => /** @type {FileSystemFileEntry} */ (entry).file(...ends)) });
      const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
      /** @type {() => Promise<FileSystemEntry[]>} */
      const more = () => new Promise((...ends) => reader.readEntries(...ends));
      let batch = await more();
      if (!batch.length) items.push({ path });
      for (; batch.length && items.length <= maxItems; batch = await more()) for (const child of batch) await walk(child);
    } catch {
      items.push({ path, unreadable: true });
    }
  };
  // The browser empties the transfer once its event is over, so nothing is awaited before this.
  const tops = [...dropped.items].map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  for (const { entry, file } of tops) {
    if (entry?.isDirectory) await walk(entry);
    else if (file) items.push({ path: file.name, file });
  }
  return items;
}

/**
 * @param {string} sandbox
 * @param {string} folder "" stands for the one in which cells run
 * @param {Item[]} items
 */
export async function upload(sandbox, folder, items) {
  const notice = new Notice(sandbox);
  if (items.length > maxItems) return notice.failed(`Nothing was uploaded: that is over ${counted(maxItems, "file")}. Upload an archive instead.`);
  uploads++;
  try {
    const batch = new Batch(sandbox, folder || (await homeOf(sandbox)).folder, (await get(`v1/sandboxes/${sandbox}`)).limits.disk_bytes, notice);
    await batch.send(items);
    batch.report();
  } catch (error) {
    notice.failed("Nothing was uploaded.", error);
  }
  uploads--;
}

class Batch {
  /** @type {string[]} */
  #sent = [];
  /** @type {Map<string, string[]>} The paths that did not arrive, by the reason. */
  #failed = new Map();

  /**
   * @param {string} sandbox
   * @param {string} folder
   * @param {number} diskLimit
   * @param {Notice} notice
   */
  constructor(sandbox, folder, diskLimit, notice) {
    this.sandbox = sandbox;
    this.folder = folder;
    this.diskLimit = diskLimit;
    this.notice = notice;
  }

  /**
   * Sends what is new, and then asks once about the files that are there already.
   * @param {Item[]} items
   */
  async send(items) {
    /** @type {Item[]} */
    const clashing = [];
    for (const item of items) {
      await this.#try(item, async () => (item.file && (await this.#exists(item)) ? clashing.push(item) : this.#put(item)));
    }
    if (!clashing.length) return;
    this.notice.clear();
    while (currentRoute().id !== this.sandbox) await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    const names = listed(clashing.map((item) => item.path), 10);
    const replace = await confirmed(`Replace ${clashing.length === 1 ? names : counted(clashing.length, "file")}?`, `The sandbox already has ${names}.`, "Replace");
    for (const item of clashing) {
      if (replace) await this.#try(item, () => this.#put(item));
      else this.#fail(item, "You did not choose to replace what is there.");
    }
  }

  report() {
    const what = this.#sent.length === 1 ? visible(this.#sent[0]) : counted(this.#sent.length, "file");
    const sent = this.#sent.length ? [`Uploaded ${what} to ${this.folder === "." ? "the workspace" : visible(this.folder)}.`] : [];
    const failed = [...this.#failed].map(([reason, paths]) => `Could not upload ${listed(paths, maxNamed)}. ${reason}`);
    if (failed.length) this.notice.failed([...sent, ...failed].join("\n"));
    else this.notice.done(sent.join(""));
  }

  /** @param {Item} item */
  #pathOf({ path }) {
    return this.folder === "." ? path : `${this.folder}/${path}`;
  }

  /** @param {Item} item */
  #exists(item) {
    return get(`v1/sandboxes/${this.sandbox}/stat?${new URLSearchParams({ path: this.#pathOf(item) })}`).then(
      () => true,
      (error) => (problemOf(error).code === "file_not_found" ? false : Promise.reject(error)),
    );
  }

  /** @param {Item} item */
  async #put(item) {
    const { path, file, unreadable } = item;
    if (unreadable) return this.#fail(item, "The browser could not read it.");
    if (!file) return post(`v1/sandboxes/${this.sandbox}/mkdir`, { path: this.#pathOf(item) });
    // A server that refuses a body hangs up on it, and the browser may then never see why.
    if (file.size > this.diskLimit) return this.#fail(item, `That is over the sandbox’s disk limit of ${bytes(this.diskLimit)}.`);
    this.notice.working(`Uploading ${visible(path)} (${bytes(file.size)})…`);
    await request("PUT", `v1/sandboxes/${this.sandbox}/files/${encodeURIComponent(this.#pathOf(item))}`, { body: file }).catch((error) => {
      throw problemOf(error).status ? error : new Problem(0, "", "the upload broke off: the sandbox's disk may be full, or the file may have changed");
    });
    this.#sent.push(path);
  }

  /**
   * @param {Item} item
   * @param {() => Promise<unknown>} step
   */
  #try(item, step) {
    return step().catch((error) => this.#fail(item, problemOf(error).message));
  }

  /**
   * @param {Item} item
   * @param {string} reason
   */
  #fail({ path }, reason) {
    this.#failed.set(reason, [...(this.#failed.get(reason) ?? []), path]);
  }
}
