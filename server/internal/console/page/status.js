// The words and colours for how code and sandboxes are doing.

/** A sandbox that uses this much of a core is not idle, whatever its last cell said. */
const busyShare = 0.25;

/** @type {Record<string, [string, string]>} */
const statuses = {
  live: ["Live", ""],
  paused: ["Paused", "hollow"],
  waiting: ["Waiting", "hollow"],
  working: ["Using CPU", "warn"],
  running: ["Running", "busy"],
  ok: ["Done", "good"],
  cancelled: ["Stopped", ""],
  error: ["Error", "bad"],
  timeout: ["Timed out", "bad"],
  out_of_memory: ["Out of memory", "bad"],
  crashed: ["Crashed", "bad"],
};

/**
 * Gives the word and the colour for a result's status.
 * @param {string} [status]
 */
export function statusOf(status = "live") {
  const [label, tone] = statuses[status] ?? ["Failed", "bad"];
  return { label, tone };
}

/** @param {import("./types.js").Row} row */
export function activityOf({ paused, running, usage, last_status: last }) {
  if (paused) return statusOf("paused");
  if (running) return statusOf("running");
  return statusOf((usage.cpu_share ?? 0) >= busyShare ? "working" : last);
}
