"""The manual's daemon, on three processes."""

import re
import subprocess
import sys
import time
from pathlib import Path

from ..support.deployments import wait_for

AROUND = """
import os, redislock
client = redislock.Client({url!r})
def do_one_step(fence):
    with open({log!r}, "a") as log:
        log.write(f"{{os.getpid()}} {{fence}}\\n")
{recipe}
main()
"""


def test_a_standby_takes_over_after_a_kill_an_outage_and_a_clean_stop(server, tmp_path):
    recipe = re.findall(r"```python\n(.*?)```", Path("docs/election.md").read_text(), re.DOTALL)[-1]
    (log := tmp_path / "steps").touch()
    program = AROUND.format(url=server.url, log=str(log), recipe=recipe)
    daemons = {(each := subprocess.Popen([sys.executable, "-c", program])).pid: each for _ in range(3)}

    def steps():
        return [tuple(map(int, line.split())) for line in log.read_text().split("\n")[:-1]]

    def next_leader():
        latest = max((fence for _, fence in steps()), default=0)
        return daemons[wait_for(lambda: [pid for pid, fence in steps() if fence > latest], 15)[0]]

    try:
        daemons[wait_for(steps)[0][0]].kill()
        next_leader()
        server.kill()
        time.sleep(1)  # longer than a leader waits for its connection
        server.start()
        (leader := next_leader()).terminate()
        assert next_leader() is not leader and leader.wait() == 0
        fences = [fence for _, fence in steps()]
        assert fences == sorted(fences)
    finally:
        for daemon in daemons.values():
            daemon.kill(), daemon.wait()
