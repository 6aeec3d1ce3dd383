import createClient, { type Client, defaultPathSerializer } from "openapi-fetch";

import { CellarError } from "./errors.js";
import type { paths } from "./openapi.js";
import type { Schemas } from "./types.js";

/** Every route of the server, typed. A refusal rejects with a CellarError. */
export type API = Client<paths>;

export function createAPI(url: string | undefined, token: string | undefined): API {
  const parsed = url && URL.canParse(url) ? new URL(url) : undefined;
  if (!parsed || !/^https?:$/.test(parsed.protocol) || parsed.username || parsed.search || parsed.hash) {
    throw new TypeError("the server's URL is missing or malformed: pass url, set CELLAR_URL, or use Cellar.start()");
  }
  if (!token || !/^[ -~]+$/.test(token.trim())) {
    throw new TypeError("the server's token is missing or malformed: pass token, or set CELLAR_TOKEN");
  }
  const headers = { Authorization: `Bearer ${token.trim()}` };
  return createClient<paths>({ baseUrl: parsed.href, headers, redirect: "error", fetch: send, pathSerializer });
}

/** Cloud Run keeps some paths that end in z for itself. */
function pathSerializer(template: string, values: Record<string, unknown>): string {
  return defaultPathSerializer(template, values).replace(/z$/, "%7A");
}

/** Nothing is retried, because code may have run. */
async function send(request: Request): Promise<Response> {
  const origin = new URL(request.url).origin;
  const response = await fetch(request).catch((error: unknown) => {
    request.signal.throwIfAborted();
    throw unreachable(origin, error);
  });
  const type = response.headers.get("Content-Type") ?? "";
  if (type.startsWith("application/problem+json")) {
    const problem = (await response.json()) as Schemas["Problem"];
    const retryAfter = Number(response.headers.get("Retry-After")) || undefined;
    throw new CellarError(problem.code, problem.detail, { retryAfter });
  }
  if (!response.ok || type.startsWith("text/html")) {
    await response.body?.cancel(); // a proxy's page may quote the token
    throw new CellarError(
      "unreachable",
      `${origin} answered ${response.status}, not as Cellar does: check the URL and any proxy`,
    );
  }
  return response;
}

export function unreachable(origin: string, cause: unknown): CellarError {
  const reason = cause instanceof Error && cause.cause instanceof Error ? cause.cause.message : String(cause);
  return new CellarError("unreachable", `no answer from ${origin}: ${reason}; check that the server is running`, {
    cause,
  });
}

/** Gives the body of an answer that has one. */
export async function body<T>(answer: Promise<{ data?: T }>): Promise<NonNullable<T>> {
  const { data } = await answer.catch((error: unknown) => {
    // That is how fetch says that a body was cut short.
    throw error instanceof TypeError && error.message === "terminated" ? unreachable("the server", error) : error;
  });
  if (data === undefined || data === null) {
    throw new CellarError("unreachable", "the answer is empty, which is not from Cellar: check the URL and any proxy");
  }
  return data;
}

/** Gives a body's pieces. Leaving the loop hangs up. */
export async function* pieces<T>(stream: ReadableStream<T>, signal?: AbortSignal): AsyncGenerator<T, void> {
  try {
    yield* stream;
  } catch (error) {
    signal?.throwIfAborted();
    throw unreachable("the server", error);
  }
}

/** Refuses a name that a URL would take as the way to another route. */
export function segment(name: string): string {
  if (typeof name !== "string" || ["", ".", ".."].includes(name)) {
    throw new TypeError(`${JSON.stringify(name)} is not a path, an id or a name: give one`);
  }
  return name;
}
