"""Sets the timers of signal.alarm and setitimer again, which neither a fork nor an image's new process has."""

import signal

_SIGNALS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)


def note() -> list[list[float]]:
    return [list(signal.getitimer(which)) for which in range(len(_SIGNALS))]


def resume(timers: list[list[float]], elapsed: float) -> list[str]:
    """Names one that ran out in the time that has passed. It may be what killed the kernel."""
    missing = []
    for which, (remaining, interval) in enumerate(timers):
        left = remaining - elapsed if which == signal.ITIMER_REAL else remaining
        if left > 0:
            signal.setitimer(which, left, interval)
        elif remaining and interval and callable(signal.getsignal(_SIGNALS[which])):
            signal.setitimer(which, interval, interval)
        elif remaining:
            missing.append(f"the timer for {_SIGNALS[which].name}, which has run out")
    return missing


def cancel(timers: list[list[float]]) -> list[str]:
    return [f"the timer for {number.name}" for number, (left, _) in zip(_SIGNALS, timers, strict=True) if left]
