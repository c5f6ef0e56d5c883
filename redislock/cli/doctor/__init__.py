"""`redislock doctor`: what about a deployment can cost a lock, and the fix for each."""

from .report import doctor

__all__ = ["doctor"]
