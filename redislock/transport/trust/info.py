"""Reading the reply to INFO."""

import re

_REPLICA = re.compile(rb"state=online,offset=(\d+),lag=(-?\d+)")  # Redis reads two clocks, so it can be -1


def text(info: bytes, name: bytes) -> bytes | None:
    _, found, rest = info.partition(b"\n" + name + b":")
    return rest.partition(b"\r")[0] if found else None


def number(info: bytes, name: bytes, absent: int = 0) -> int:
    value = text(info, name)
    return int(value) if value and value.lstrip(b"-").isdigit() else absent


def replicas(info: bytes) -> list[tuple[int, int]]:
    """For each that is online: how much it has acknowledged, and how many seconds ago it last did."""
    return [(int(offset), int(lag)) for offset, lag in _REPLICA.findall(info)]
