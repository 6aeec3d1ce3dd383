"""Cellar's program inside a sandbox. It needs only the standard library of CPython 3.10+."""
