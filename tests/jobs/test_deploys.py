"""A job that waits while its type changes."""

from dataclasses import field, make_dataclass
from decimal import Decimal

import attrs
import msgspec
import pydantic
import pytest

from redislock.values import codec_for, loads_evolved

from .conftest import is_idle, next_value

Old = make_dataclass("Order", [("id", int), ("total", Decimal)])
Wider = make_dataclass(
    "Order", [("id", int), ("total", Decimal), ("tags", set[str], field(default_factory=set))]
)
Renamed = make_dataclass("Order", [("id", int), ("sum", Decimal, Decimal(0))])
Stricter = make_dataclass("Order", [("id", int), ("total", Decimal), ("shop", int)])
Retyped = make_dataclass("Order", [("id", str), ("total", Decimal)])
ORDER = Old(7, Decimal("1.50"))


class Model(pydantic.BaseModel):
    id: int
    note: str = "none"


class Struct(msgspec.Struct):
    id: int
    note: list[int] = []


@attrs.define
class Attrs:
    id: int
    note: list[int] = attrs.Factory(list)


@pytest.mark.parametrize("kind", [Model, Struct, Attrs])
def test_a_new_field_takes_its_default_and_an_old_one_is_dropped(kind):
    narrow = make_dataclass("Narrow", [("id", int)])
    assert loads_evolved(codec_for(kind), codec_for(narrow).dumps(narrow(1))) == kind(id=1)
    assert loads_evolved(codec_for(narrow), codec_for(kind).dumps(kind(id=1))) == narrow(1)


def test_at_any_depth():
    data = codec_for(dict[int, list[Old | None]]).dumps({1: [ORDER, None]})
    assert loads_evolved(codec_for(dict[int, list[Wider | None]]), data) == {1: [Wider(7, ORDER.total), None]}


async def test_a_job_that_still_fits_is_done(queues):
    await queues(type=Old).put(ORDER)
    await queues(type=Wider).put(Wider(7, ORDER.total, {"gift"}))
    assert await next_value(queues(type=Wider)) == Wider(7, ORDER.total)
    assert await next_value(queues(type=Old)) == ORDER


@pytest.mark.parametrize(
    ("kind", "words"), [(Renamed, "renamed"), (Stricter, "'shop'"), (Retyped, "not str")]
)
async def test_one_that_does_not_is_kept_and_can_be_retried(queues, kind, words):
    old, new = queues(type=Old), queues(type=kind, retry_delay=0)
    await old.put(ORDER)
    assert await is_idle(new)
    (dead,) = await new.dead()
    assert "does not fit the type" in dead.error and words in dead.error
    assert await new.retry(dead.id) and await next_value(old) == ORDER
