"""Redis's glob patterns, for names that are matched here and not by SCAN."""

import re
from collections.abc import Callable

_PART = re.compile(rb"\\.|\[\^?(?:\\.|[^\]])*\]?|.", re.DOTALL)
_MEMBER = re.compile(rb"\\(.)|([^\]])-(.)|([^\]])", re.DOTALL)


def parts(pattern: str) -> list[bytes]:
    """Each is a star, or stands for one byte."""
    return _PART.findall(pattern.encode())


def matcher(pattern: str) -> Callable[[str], bool]:
    runs = [b""]  # between the stars
    for part in parts(pattern):
        if part == b"*":
            runs.append(b"")
        else:
            runs[-1] += _one_byte(part)
    # The first place where a run fits is as good as any, so many stars cost no backtracking.
    middle = b"".join(b"(?>.*?%b)" % run for run in runs[1:-1])
    compiled = re.compile(runs[0] + middle + (b".*" + runs[-1] if len(runs) > 1 else b""), re.DOTALL)
    return lambda name: bool(compiled.fullmatch(name.encode()))


def _one_byte(part: bytes) -> bytes:
    if not part.startswith(b"["):
        return b"." if part == b"?" else re.escape(part[-1:])
    is_negated, ranges = part.startswith(b"[^"), b""
    for escaped, first, last, plain in _MEMBER.findall(part, 1 + is_negated):
        ends = escaped + first + last + plain
        ranges += rb"\x%02x-\x%02x" % (min(ends), max(ends))
    if not ranges:
        return b"." if is_negated else b"(?!)"
    return b"[%b%b]" % (b"^" * is_negated, ranges)
