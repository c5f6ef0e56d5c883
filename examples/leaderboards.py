"""Three hosts keep day and week leaderboards. Each board's expiry is set once, and each day is added to
its week once, though every host's scheduler starts that job.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from functools import partial

from redis import Redis

from redislock import Client
from redislock.testing import Server

HOSTS = range(3)
DAYS = (date(2030, 1, 7), date(2030, 1, 8))
POINTS = {"red": 3, "green": 2, "blue": 1}  # what each host sees each team score in a day


def add_points(client: Client, db: Redis, board: str, points: dict[str, float], life: timedelta) -> None:
    for team, amount in points.items():
        db.zincrby(board, amount, team)
    if db.ttl(board) == -1:  # only a new board's first writers get as far as the lock
        with client.lock(f"expiry:{board}") as lease:
            if db.ttl(board) == -1:
                lease.call("EXPIRE", board, int(life.total_seconds()))
                db.hincrby("expiries set", board)


def play(url: str, day: date, host: int) -> None:
    with Client(url) as client, Redis.from_url(url) as db:
        add_points(client, db, f"day:{day}", POINTS, timedelta(days=2))


def roll_up(url: str, day: date, host: int) -> str:
    time.sleep(host * 0.1)  # clocks differ: the first host may be done before the last one starts
    with Client(url) as client, Redis.from_url(url, decode_responses=True) as db:
        # The lock stays taken until an hour after its grant, however soon it is released.
        lease = client.lock(f"roll-up:{day}", min_hold=timedelta(hours=1)).try_acquire()
        if not lease:
            return "skipped"
        with lease:
            points = dict(db.zrange(f"day:{day}", 0, -1, withscores=True))
            add_points(client, db, f"week:{day:%G-W%V}", points, timedelta(weeks=2))
        return "ran"


def main(url: str) -> None:
    with ProcessPoolExecutor(len(HOSTS)) as hosts:
        for day in DAYS:
            list(hosts.map(partial(play, url, day), HOSTS))
            print(f"roll-up of {day}:", *hosts.map(partial(roll_up, url, day), HOSTS))

    db = Redis.from_url(url, decode_responses=True)
    for board, times in sorted(db.hgetall("expiries set").items()):
        ranking = ", ".join(
            f"{team} {score:g}" for team, score in db.zrevrange(board, 0, -1, withscores=True)
        )
        print(f"{board}: {ranking}; expiry set {times} time, {db.ttl(board) / 86400:.0f} days left")


if __name__ == "__main__":
    with Server() as server:
        main(server.url)
