"""Which of this process's clients use a throwaway server."""

from ..api.deadlocks import sessions
from ..locks.session import Session
from ..runtime import notice_fork
from ..transport import Target


def is_at(target: Target, port: int) -> bool:
    endpoints = target.sentinels or target.seeds
    return any(each.address in (("127.0.0.1", port), ("localhost", port)) for each in endpoints)


def sessions_at(port: int) -> list[Session]:
    notice_fork()
    live = [session for session in list(sessions) if not session.closed]
    return [session for session in live if any(is_at(target, port) for target in session.config.targets)]
