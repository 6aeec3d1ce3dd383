"""Puts the guard in the Python processes that tests start."""

import loopback_only  # noqa: F401
