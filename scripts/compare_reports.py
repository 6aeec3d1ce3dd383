"""Lists the tests whose outcomes in a sandbox differ from those outside, from the reports of test-cpython."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

Outcomes = dict[str, tuple[str, str]]


def read(report: Path) -> Outcomes:
    """Returns each test's outcome and the reason for it. A test with a failed subtest has failed."""
    outcomes: Outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = case.get("name", "").partition(" [")[0]
        outcomes.setdefault(name, ("passed", ""))
        for detail in case:
            if detail.tag in ("error", "failure"):
                outcomes[name] = "failed", detail.get("message", "")
            elif detail.tag == "skipped" and outcomes[name][0] != "failed":
                outcomes[name] = "skipped", detail.text or ""
    return outcomes


def compare(folder: Path, half: str) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    logs = sorted((folder / half).glob("*.log"))
    for log in logs:
        reports = [folder / each / f"{log.stem}.xml" for each in ("outside", half)]
        if not all(report.exists() for report in reports):
            print(f"{half}: {log.stem} left no report")
            continue
        outside, inside = map(read, reports)
        for name in sorted(outside.keys() | inside.keys()):
            (expected, excuse), (got, reason) = (each.get(name, ("absent", "")) for each in (outside, inside))
            counts[expected, got] += 1
            if got != expected:
                print(f"{half}: {name}: {expected} -> {got}: {(reason or excuse)[:160]!r}")
    print(f"{half}: {len(logs)} suites, {counts.total()} tests")
    for (expected, got), count in counts.most_common():
        print(f"{count:8} {expected} outside, {got} inside")


if __name__ == "__main__":
    for half in ("sandbox", "kernel"):
        compare(Path(sys.argv[1]), half)
