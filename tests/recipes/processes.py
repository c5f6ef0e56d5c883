"""Programs that start programs of their own."""

import contextlib
import os
import signal
import subprocess


@contextlib.contextmanager
def process_group(command, **options):
    """Starts a command, and at the end kills it and whatever it started."""
    with subprocess.Popen(command, start_new_session=True, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
