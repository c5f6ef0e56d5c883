"""Takes the lock, has the command run, and releases."""

import math
import os

from ...errors import LockTimeout
from ...locks.options import DEFAULT_TTL, WaitOptions
from .. import exits, library_log
from ..options import Deployment
from ..text import complain
from .inbox import Inbox
from .job import CannotStart, Job
from .keeper import Keeper
from .supervisor import Supervisor
from .terminal import Terminal
from .waiting import WaitingLine

LONGEST_DEFAULT_LABEL = 100


def run(
    deployment: Deployment,
    name: str,
    command: list[str],
    timeout: float | None,
    shared: bool,
    limit: int | None,
    conflict_exit_code: int,
    ttl: float | None,
    min_hold: float | None,
    max_hold: float | None,
    takeover: float | None,
    label: str | None,
    restart_grace: float | None,
    allow_eviction: bool,
) -> int:
    on_screen = os.isatty(2)
    inbox, terminal = Inbox(), Terminal()
    ttl = DEFAULT_TTL if ttl is None else ttl
    options: WaitOptions = {
        "timeout": timeout,
        "ttl": ttl,
        "min_hold": min_hold,
        "max_hold": max_hold,
        "takeover": takeover,
        # Not the arguments, which may hold a secret.
        "label": os.path.basename(command[0])[:LONGEST_DEFAULT_LABEL] if label is None else label,
        "on_lost": lambda _lease: inbox.wake(),
    }
    with Keeper() as keeper, deployment.client(restart_grace, allow_eviction) as client:
        if limit is None:
            lock = client.lock(name, shared=shared, **options)
        else:
            lock = client.semaphore(name, limit, **options)
        job = Job(command, keeper, terminal)
        line = WaitingLine(client, name, terminal, enabled=timeout != 0 and on_screen)
        try:
            with line, lock as lease:
                inbox.open()
                line.erase()
                warnings = library_log.withhold()
                supervisor = Supervisor(lease, job, inbox, ttl, max_hold or math.inf)
                status = supervisor.run()
        except LockTimeout as busy:
            if conflict_exit_code != exits.OK:  # -E 0 says that busy is normal, and cron mails any output
                complain(busy)
            return conflict_exit_code
        except CannotStart as error:
            complain(error)
            return error.status
        except KeyboardInterrupt:
            terminal.end_as_interrupted(os.getpid())
            raise
    for warning in warnings:
        complain(warning)
    job.pass_on_ctrl_c()
    return status
