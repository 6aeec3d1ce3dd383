// The JSON that the server sends. The other modules' annotations refer to it.

/**
 * @typedef {{memory_bytes?: number, disk_bytes?: number, cpu_seconds?: number, cpu_share?: number}} Usage
 *
 * @typedef {{now: string, started: string}} Clock The server's time, and when it started.
 *
 * @typedef {{folder: string, kernel_dir?: string, history: boolean}} Home
 *
 * @typedef {object} Row
 * @property {string} id
 * @property {string} [key]
 * @property {string} created
 * @property {string} expires
 * @property {boolean} [paused]
 * @property {number} [running]
 * @property {string} [last_status]
 * @property {Usage} usage
 *
 * @typedef {object} Sandbox
 * @property {string} id
 * @property {string} [key]
 * @property {string} state
 * @property {string} backend
 * @property {string} [environment]
 * @property {Record<string, string>} [metadata]
 * @property {string} created
 * @property {string} expires
 * @property {Record<string, number>} limits
 * @property {string[]} [unenforced]
 *
 * @typedef {{python?: string, packages?: string[], kernels?: string[]}} Runtime
 *
 * @typedef {{kind: string, text?: string, display?: Record<string, unknown>, display_id?: string}} Output
 *
 * @typedef {object} Result
 * @property {string} status
 * @property {string} [state]
 * @property {{name: string, message: string, traceback: string}} [error]
 * @property {{path: string}[]} [files]
 * @property {number} [dropped_files]
 * @property {number} [dropped_displays]
 * @property {number} [exit_code]
 * @property {number} [cell]
 * @property {string} [hint]
 * @property {number} duration_ms
 *
 * @typedef {object} Entry A cell or command. It is running while it has no result and no failure.
 * @property {number | string} id
 * @property {string} [protocol]
 * @property {string} [run]
 * @property {boolean} [shell]
 * @property {boolean} [background]
 * @property {string} [kernel]
 * @property {string} code
 * @property {boolean} [code_cut]
 * @property {string} started
 * @property {Output[]} outputs
 * @property {Result} [result]
 * @property {string} [failure]
 * @property {boolean} [waiting] for another cell of its kernel to end
 *
 * @typedef {{path: string, type: string, size: number, modified: string, target?: string}} FileInfo
 *
 * @typedef {{id: string, name?: string, sandbox: string, key?: string, created: string, size_bytes: number, missing?: string[]}} Snapshot
 *
 * @typedef {{id: string, url: string, port: number, command?: string, expires: string}} Preview
 *
 * @typedef {{used_bytes: number, share_bytes?: number}} Allotment
 *
 * @typedef {object} Account
 * @property {string} since
 * @property {number} executions
 * @property {number} cpu_ms
 * @property {number} running_ms
 * @property {number} sandboxes_made
 * @property {Allotment} memory
 * @property {Allotment} disk
 *
 * @typedef {{tenant: string, quota?: number, backend: {name: string, features: string[]}, environments: string[]}} Info
 */

export {};
