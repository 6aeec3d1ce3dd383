// What the tenant holds, against its share of the server, and what it has used.

import { Poller } from "./api.js";
import { $, setText } from "./dom.js";
import { bytes, duration } from "./format.js";

const poller = new Poller(5000, () => "console/usage", render, () => {}); // the list says when the server is away

export const startUsage = () => poller.start();

/** @param {import("./types.js").Account} account */
function render(account) {
  for (const kind of /** @type {const} */ (["memory", "disk"])) {
    const { used_bytes: used, share_bytes: share } = account[kind];
    for (const gauge of document.querySelectorAll(`[data-share=${kind}]`)) {
      const [figure, meter] = /** @type {[HTMLElement, HTMLMeterElement]} */ ([gauge.querySelector("b"), gauge.querySelector("meter")]);
      setText(figure, share ? `${bytes(used)} of ${bytes(share)}` : bytes(used));
      meter.hidden = !share;
      meter.value = share ? used / share : 0;
    }
  }
  setText($("used-since"), `Since ${new Date(account.since).toLocaleString()}`);
  setText($("used-sandboxes"), account.sandboxes_made.toLocaleString("en"));
  setText($("used-calls"), account.executions.toLocaleString("en"));
  setText($("used-cpu"), duration(account.cpu_ms));
  setText($("used-time"), duration(account.running_ms));
}
