/** A request failed. Code that ran and failed gives a result instead. */
export class CellarError extends Error {
  override readonly name = "CellarError";
  /** The server's name for the problem, or "unreachable" if no Cellar answered: then code may have run. */
  readonly code: string;
  /** For "full": how many seconds to wait. */
  readonly retryAfter?: number;

  constructor(code: string, message: string, options: { cause?: unknown; retryAfter?: number } = {}) {
    super(message, options);
    this.code = code;
    this.retryAfter = options.retryAfter;
  }
}

/** Says whether an error is a CellarError with one of these codes. */
export function hasCode(error: unknown, ...codes: string[]): error is CellarError {
  return error instanceof CellarError && codes.includes(error.code);
}

export const GONE = ["not_found", "expired", "lost", "closed"];
