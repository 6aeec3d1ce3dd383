/** @type {Record<string, [string, string]>} */
const statuses = {
  live: ["Live", ""],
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
