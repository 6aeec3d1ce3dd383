import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";

import { CellarError } from "./errors.js";

const START_MS = 15 * 60_000; // a first start may install packages
const SAVE_MS = 15 * 60_000; // with a state folder, stopping saves every sandbox
const GIVE_UP_MS = 5000;
const REASON_LENGTH = 2000;

export interface PrivateOptions {
  /** Requirements to install, such as "pandas". */
  packages?: readonly string[];
  /** A folder in which sandboxes and snapshots outlast this process. */
  stateDir?: string;
  /** More flags for `cellar serve`, such as ["--allow-net", "example.com"]. */
  flags?: readonly string[];
  /** Defaults to $CELLAR_BIN, or else `cellar` on the PATH. */
  binary?: string;
}

interface Address {
  url: string;
  token: string;
}

export async function startPrivate(options: PrivateOptions): Promise<Address & { stop: () => Promise<void> }> {
  const { packages = [], flags = [], stateDir, binary = process.env.CELLAR_BIN || "cellar" } = options;
  if (![packages, flags].every(Array.isArray)) {
    throw new TypeError('packages and flags must be arrays, such as ["pandas"]');
  }
  // A session of its own keeps Ctrl-C from it. It ends when its stdin closes, however this process ends.
  const command = ["serve", "--private", ...packages.map((name) => `--with=${name}`), ...flags];
  const child = spawn(binary, stateDir ? [...command, `--state-dir=${stateDir}`] : command, {
    detached: true,
    windowsHide: true,
  });
  let reason = "";
  child.on("error", (error) => (reason = `${error.message}: put cellar on the PATH, or name it in CELLAR_BIN`));
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    reason = (reason + text).slice(-REASON_LENGTH);
    process.stderr.write(text);
  });
  const closed = new Promise((resolve) => child.once("close", resolve));
  const stop = async (patience = SAVE_MS): Promise<void> => {
    const timer = setTimeout(() => child.kill("SIGKILL"), patience);
    child.stdin.destroy();
    await closed;
    clearTimeout(timer);
  };

  const watchdog = setTimeout(() => {
    reason = `it took over ${START_MS / 60_000} minutes`;
    child.kill("SIGKILL");
  }, START_MS);
  const line = new Promise<string>((resolve) => createInterface(child.stdout).once("line", resolve));
  const address = parseAddress(await Promise.race([line, closed]));
  clearTimeout(watchdog);
  if (!address) {
    await stop(GIVE_UP_MS);
    throw new CellarError(
      "unreachable",
      `the private server did not start: ${reason.trim() || `${binary} gave no address`}`,
    );
  }
  for (const handle of [child, child.stdin, child.stdout, child.stderr]) {
    (handle as Socket).unref();
  }
  return { ...address, stop };
}

function parseAddress(line: unknown): Address | undefined {
  try {
    const { url, token } = JSON.parse(String(line)) as Partial<Address>;
    return url && token ? { url, token } : undefined;
  } catch {
    return undefined;
  }
}
