"""A template gives the same name in every process, or refuses the value."""

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import pathlib
import threading
import uuid
from types import SimpleNamespace

import pytest

import redislock

from ..support.twins import TopLevel, cache_of, outcome, returning
from ..support.world import real


@dataclasses.dataclass
class Box:
    content: object
    hidden: object = dataclasses.field(default=None, repr=False)


class Account:
    """Its `str` is stable, whatever it holds. Its `repr`, which containers use, is its address."""

    def __init__(self):
        self.regions = {"eu", "us"}

    def __str__(self):
        return "account-7"


class Money:
    def __format__(self, spec):
        return f"5{spec}"


class Colour(enum.Enum):
    RED = 1
    OPAQUE = object()


Pair = collections.namedtuple("Pair", "left right")
REGIONS = {"eu", "us", "asia"}
LOOP = [1]
LOOP.append(LOOP)

UNSTABLE = {
    "object": ("{value}", object()),
    "set": ("{value}", REGIONS),
    "frozenset": ("{value}", frozenset(REGIONS)),
    "set as repr": ("{value!r}", REGIONS),
    "set as padded str": ("{value!s:>40}", REGIONS),
    "set by attribute": ("{value.regions}", Account()),
    "set by index": ("{value[0]}", [REGIONS]),
    "set in a dict": ("{value}", {"regions": REGIONS}),
    "frozenset as a key": ("{value}", {frozenset(REGIONS): 1}),
    "set in a dict's values": ("{value}", {"regions": REGIONS}.values()),
    "set in a dataclass": ("{value}", Box(REGIONS)),
    "set in a namespace": ("{value}", SimpleNamespace(regions=REGIONS)),
    "set far down": ("{value}", [{"a": (Box([REGIONS]),)}]),
    "object in a list": ("{value}", [1, object()]),
    "object in a tuple": ("{value}", (object(),)),
    "object in a named tuple": ("{value}", Pair(1, object())),
    "object in a deque": ("{value}", collections.deque([object()])),
    "object in a dataclass": ("{value}", Box(object())),
    "object as padded str": ("{value!s:>60}", object()),
    "only str, as repr": ("{value!r}", Account()),
    "only str, in a list": ("{value}", [Account()]),
    "function": ("{value}", returning),
    "lambda": ("{value}", lambda: None),
    "method": ("{value}", Account().__str__),
    "built-in method": ("{value}", [].append),
    "partial": ("{value}", functools.partial(returning, 1)),
    "generator": ("{value}", (region for region in ["eu"])),
    "iterator": ("{value}", iter(["eu"])),
    "map": ("{value}", map(str, [1])),
    "memoryview": ("{value}", memoryview(b"eu")),
    "thread lock": ("{value}", threading.Lock()),
}

STABLE = [
    *(
        ("{value}", value)
        for value in (
            *("eu", "{'eu', 'us'}", "<object object at 0x7f00>", ["<job at 0x7f00>"], b"eu"),
            *(7, 2.5, True, None, decimal.Decimal("1.10"), uuid.UUID(int=7), range(3), int),
            *(datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, tzinfo=datetime.UTC)),
            *(pathlib.PurePosixPath("/a/b"), Colour.RED, Colour.OPAQUE, [Colour.RED], Account()),
            *([], ["us", "eu"], (1, "a"), {"b": 1, "a": [2]}, {"a": 1}.keys(), Pair(1, 2), LOOP),
            *(Box(1), Box([Box("a")]), Box(2, hidden=REGIONS), SimpleNamespace(id=7)),
        )
    ),
    ("{value!r}", "eu"),
    ("{value!s}", Account()),
    ("{value:03d}", 7),
    ("{value:%Y-%m}", datetime.date(2024, 2, 29)),
    ("{value:eur}", Money()),
    ("{value.content}", Box(3, REGIONS)),
    ("{value[1]}", [REGIONS, "eu"]),
]


@pytest.fixture(params=["lock", "lock_all", "top level", "cached"])
def name_for(request, world, client):
    """Calls a function that is decorated with the template. Returns the name or key that was used."""
    cache = cache_of(world, client)
    decorator = {
        "lock": client.lock,
        "lock_all": lambda template: client.lock_all([template]),
        "top level": TopLevel(world).lock,
        "cached": lambda template: cache.cached(template, ttl=60),
    }[request.param]

    def function(value):
        return lease.name if (lease := redislock.current_lease()) else "loaded"

    async def async_function(value):
        return function(value)

    async def name_for(template, value):
        decorated = real(decorator(template))(async_function if world.is_async else function)
        name = await outcome(world, decorated(value))
        if request.param != "cached":
            return name
        key = template.format(value=value)
        return key if await cache.get_or_load(key, returning(world, None), ttl=60) else "another key"

    return name_for


async def test_a_value_without_stable_text_is_refused(name_for):
    accepted = []
    for kind, (template, value) in UNSTABLE.items():
        try:
            await name_for(f"sync:{template}", value)
        except TypeError as error:
            assert "value" in str(error), "the message names the field"
        else:
            accepted.append(kind)
    assert accepted == []


async def test_a_value_with_stable_text_gives_the_name_that_format_gives(name_for):
    for template, value in STABLE:
        assert await name_for(f"sync:{template}", value) == f"sync:{template}".format(value=value)
