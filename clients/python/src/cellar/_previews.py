"""Links to a sandbox's ports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any


@dataclass(frozen=True)
class Preview:
    """A link that opens one port in a browser, for anyone who has it."""

    id: str
    url: str
    port: int
    expires: datetime


def parse_preview(described: Mapping[str, Any]) -> Preview:
    expires = datetime.fromisoformat(described["expires"][:19]).replace(tzinfo=timezone.utc)
    return Preview(described["id"], described["url"], described["port"], expires)
