"""`redislock demo`: a race without the lock and with it, then a crash, on a throwaway server."""

import contextlib
import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import Pool
from typing import Any

import click
import redis

from ..api.client import Client
from ..testing import Server
from . import exits, views

SELLERS = 4
STOCK = 100
PAYMENT_SECONDS = 0.002
PRODUCT = "product:10001"
CRASH_TTL = 1.0
LONGEST_WAIT = 30.0
_processes = multiprocessing.get_context("spawn")


def demo() -> int:
    with Server() as server:
        click.echo(f"Started a throwaway {server.kind} at {server.url}.")
        click.echo(
            f"\n{SELLERS} processes sell {STOCK} units. Each reads the stock, and writes it back less one."
        )
        with _deaf_to_ctrl_c():
            sellers = _processes.Pool(SELLERS)
        with sellers:
            _hold_sale(sellers, server.url, locked=False)
            sold = _hold_sale(sellers, server.url, locked=True)
        click.echo(
            f"\nA process takes the lock with a ttl of {CRASH_TTL:g} s, and dies without releasing it."
        )
        _crash_holder(server.url)
    return exits.OK if sold == STOCK else exits.NEGATIVE


@contextlib.contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A process started here stays so: we end it, and it prints no traceback."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _hold_sale(sellers: Pool, url: str, locked: bool) -> int:
    with redis.Redis.from_url(url, protocol=2) as shop:
        shop.mset({"stock": STOCK, "sellers": 0})
    sales = sellers.starmap(_sell, [(url, locked)] * SELLERS, chunksize=1)
    sold = sum(sales)
    title = "With the lock:" if locked else "Without a lock:"
    verdict = f"{sold - STOCK} oversold" if sold > STOCK else "none oversold"
    shares = " + ".join(map(str, sales))
    click.echo(
        f"  {title:<16} sold {sold} ({shares}), {click.style(verdict, 'red' if sold > STOCK else 'green')}"
    )
    return sold


def _sell(url: str, locked: bool) -> int:
    shop: Any = redis.Redis.from_url(url, protocol=2)
    with shop, Client(url) as client:
        shop.incr("sellers")
        _await(lambda: int(shop.get("sellers")) == SELLERS, "the other sellers")
        sold = 0
        while True:
            with client.lock(PRODUCT) if locked else contextlib.nullcontext():
                stock = int(shop.get("stock"))
                if not stock:
                    return sold
                time.sleep(PAYMENT_SECONDS)
                shop.set("stock", stock - 1)
                sold += 1


def _crash_holder(url: str) -> None:
    process = _processes.Process(target=_hold_until_killed, args=(url,), daemon=True)
    with _deaf_to_ctrl_c():
        process.start()
    with ThreadPoolExecutor(1) as thread, Client(url) as client:
        (holder,) = _await(lambda: views.look_up(client, PRODUCT).holders, "the holder")
        click.echo(f"  Process {holder.pid} holds it, with fence {holder.fence}.")
        waiter = thread.submit(client.lock(PRODUCT).acquire, LONGEST_WAIT)
        _await(lambda: waiter.done() or views.look_up(client, PRODUCT).waiters, "the waiter")
        process.kill()
        killed_at = time.monotonic()
        process.join()
        click.echo(f"  Killed process {holder.pid}.")
        lease = waiter.result()
        click.echo(
            f"  A waiter took over {time.monotonic() - killed_at:.2f} s later, with fence {lease.fence}."
        )
        lease.release()


def _hold_until_killed(url: str) -> None:
    with Client(url).lock(PRODUCT, ttl=CRASH_TTL):
        time.sleep(LONGEST_WAIT)


def _await(condition: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + LONGEST_WAIT
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the demo gave up waiting for {what}")
        time.sleep(0.005)
    return value
