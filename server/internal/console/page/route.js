// Where in the console we are: "#", "#/new", "#/usage" or "#/ID/TAB/FOLDER/PAGE". The list keeps its own state in the query.

/** @typedef {{atList: boolean, id: string, tab: string, folder: string, page: number}} Route */

const tabs = ["files", "terminal", "ports", "snapshots", "details"];

/** @returns {Route} */
export function currentRoute() {
  const [, place = "", tab = "", folder = "", page = ""] = location.hash.split("/").map(decode);
  const id = /^[\w-]+$/.test(place) && place !== "new" && place !== "usage" ? place : "";
  return { atList: place === "", id, tab: place === "usage" ? place : id && tabs.includes(tab) ? tab : "cells", folder, page: pageIndex(page) };
}

/** @type {(...parts: string[]) => string} */
export const linkTo = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/**
 * Addresses count pages from 1, and the server from 0.
 * @type {(text: string | null) => number}
 */
export const pageIndex = (text) => (/^[1-9]\d{0,8}$/.test(text ?? "") ? Number(text) - 1 : 0);

/**
 * Goes to a sandbox that has just been made, unless the user has moved on meanwhile.
 * @param {string} from
 * @param {string} to
 */
export function leadOn(from, to) {
  if (currentRoute().id === from) location.hash = linkTo(to);
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return "";
  }
}
