"""Reading the reply to INFO."""

import re

# Redis reads two clocks for the lag, so it can be -1.
_REPLICA = re.compile(rb"\nslave\d+:([^\r]*?)state=online,offset=(\d+),lag=(-?\d+)")


def text(info: bytes, name: bytes) -> bytes | None:
    _, found, rest = info.partition(b"\n" + name + b":")
    return rest.partition(b"\r")[0] if found else None


def number(info: bytes, name: bytes, absent: int = 0) -> int:
    value = text(info, name)
    return int(value) if value and value.lstrip(b"-").isdigit() else absent


def replicas(info: bytes) -> list[tuple[bytes, int, int]]:
    """For each that is online: its address, how much it has acknowledged, and how many seconds ago."""
    return [(address, int(offset), int(lag)) for address, offset, lag in _REPLICA.findall(info)]
