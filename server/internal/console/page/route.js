// Where in the console we are: "#", "#/new", or "#/ID/TAB/FOLDER".

/** @typedef {{atList: boolean, id: string, tab: string, folder: string}} Route */

/** @returns {Route} */
export function currentRoute() {
  const [, id = "", tab = "", folder = ""] = location.hash.split("/").map(decode);
  return {
    atList: id === "",
    id: id !== "new" && /^[\w-]+$/.test(id) ? id : "",
    tab: ["files", "details"].includes(tab) ? tab : "cells",
    folder,
  };
}

/** @type {(...parts: string[]) => string} */
export const linkTo = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return "";
  }
}
