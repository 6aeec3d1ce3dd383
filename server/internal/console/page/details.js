// A sandbox's settings, limits and packages.

import { $, element } from "./dom.js";
import { bytes, exactSpan, visible } from "./format.js";

/** @typedef {[string, string | undefined][]} Facts */

let shown = "";

/**
 * With no arguments, it clears the tab.
 * @param {import("./types.js").Sandbox} [sandbox]
 * @param {import("./types.js").Runtime} [runtime]
 */
export function showDetails(sandbox, runtime = {}) {
  const groups = sandbox ? groupsOf(sandbox, runtime) : [];
  const described = JSON.stringify(groups);
  if (described === shown) return;
  shown = described;
  $("details").replaceChildren(...groups.flatMap(([title, facts]) => card(title, facts)));
}

/**
 * @param {import("./types.js").Sandbox} sandbox
 * @param {import("./types.js").Runtime} runtime
 * @returns {[string, Facts][]}
 */
function groupsOf(sandbox, runtime) {
  const { limits } = sandbox;
  /** @type {(seconds?: number) => string | undefined} */
  const time = (seconds) => (seconds ? exactSpan(seconds) : undefined);
  return [
    ["Sandbox", [
      ["Id", sandbox.id],
      ["Key", sandbox.key],
      ["State", sandbox.state],
      ["Back end", sandbox.backend],
      ["Environment", sandbox.environment],
      ["Made", new Date(sandbox.created).toLocaleString()],
      ["Kernels", runtime.kernels?.join(", ")],
    ]],
    ["Metadata", Object.entries(sandbox.metadata ?? {}).map(([name, value]) => [name, value || "–"])],
    ["Limits", [
      ["Cell", time(limits.timeout_seconds)],
      ["Command", time(limits.shell_timeout_seconds)],
      ["Idle TTL", time(limits.ttl_seconds)],
      ["Life", time(limits.max_life_seconds)],
      ["Memory", bytes(limits.memory_bytes)],
      ["Disk", bytes(limits.disk_bytes)],
      ["CPUs", limits.cpus?.toString()],
      ["Processes", limits.processes?.toString()],
      ["Not enforced", sandbox.unenforced?.join(", ")],
    ]],
    ["Packages", (runtime.packages ?? []).map((pin) => [pin.split("==")[0], pin.split("==")[1]])],
  ];
}

/**
 * @param {string} title
 * @param {Facts} facts
 */
function card(title, facts) {
  const list = element("dl");
  for (const [name, value] of facts) {
    if (value) list.append(element("dt", {}, visible(name)), element("dd", {}, visible(value)));
  }
  return list.childElementCount ? [element("div", { className: "card" }, element("h2", {}, title), list)] : [];
}
