"""What a check has to say."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # a usual trade-off, or something that could not be checked
    RISK = "risk"  # locks can fail or be lost with no crash or failover, or are unprotected in one
    UNKNOWN = "unknown"  # the server did not answer


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    detail: str
    fix: str | None = None

    @classmethod
    def of_error(cls, check: str, level: Level, error: Exception, usual_fix: str) -> Self:
        """The library's errors end in advice after a semicolon, when it has any."""
        detail, _, advice = str(error).partition("; ")
        return cls(check, level, detail, advice or usual_fix)
