"""Other processes that use the library: to be killed, stopped, or watched as they exit."""

import os
import signal
import subprocess
import sys
import textwrap

PREAMBLE = """
import asyncio, os, sys, time
import redislock
from tests.support.world import World, drive
url = sys.argv[2]
world = World(sys.argv[1] == "async", None)
def say(*words):
    print(*words, flush=True)
"""
ENDING = """
asyncio.run(main()) if world.is_async else drive(main())
"""


class Child(subprocess.Popen):
    """Runs `body` as the inside of an `async def`, with `world`, `url` and `say` at hand."""

    def __init__(self, world, body, url):
        program = f"{PREAMBLE}async def main():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n{ENDING}"
        command = [sys.executable, "-c", program, "async" if world.is_async else "sync", url]
        root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        super().__init__(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def line(self):
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return line.strip()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)
