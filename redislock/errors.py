"""The errors, split by who must act. Each carries only its message, so each pickles."""


class LockError(Exception):
    """Base of every error that redislock raises about a lock."""


class LockTimeout(LockError):
    """Someone else held the lock for the whole wait. Try later, or wait longer."""


class LockUnavailable(LockError):
    """Redis could not be reached, or refused. This says nothing about who holds the lock."""


class LockLost(LockError):
    """The lease ended before its release, so someone else may have held the lock meanwhile."""


class Deadlock(LockError):
    """A block asked for a lock that an enclosing block of the same thread or task holds."""
