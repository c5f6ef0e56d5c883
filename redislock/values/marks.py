"""Says how a payload was written, in trailing whitespace, which any JSON parser skips.

A mark is 16 characters that hold 32 bits of a hash of the declared type, and then two that give the way.
"""

import hashlib

QUICK = b"\r\t"  # typed, and msgspec alone reads it exactly
TYPED = b"\t\t"
PLAIN = b" \t"  # plain JSON, from a function whose annotation allows or promises more


def fingerprint(description: str) -> bytes:
    return bytes(b" \t\r\n"[byte % 4] for byte in hashlib.sha256(description.encode()).digest()[:16])


def refuse_typed(data: bytes) -> None:
    if data.endswith((QUICK, TYPED)):
        raise ValueError("the value was stored as another type, or as another version of this one")
