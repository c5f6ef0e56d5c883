"""What loads returns is what dumps was given, or dumps says why not."""

import json
import pickle
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.utils.safestring import SafeString
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from redislock.values import ExactJson, codec_for, marks

from . import models as m
from .models import Cat, Dog, Level, Order, Product, Status, anatomy

PARIS = ZoneInfo("Europe/Paris")
PRODUCT = Product(1, Decimal("1.50"), 2.5, Status.OPEN)
Nested = TypeAliasType("Nested", "Decimal | list[Nested]")


def round_trip(kind, value):
    data = codec_for(kind).dumps(value)
    json.loads(data, parse_constant=pytest.fail)
    read = codec_for(kind).loads(data)
    assert anatomy(read) == anatomy(value)
    return read


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Product, None),
        (Product, Product(1, Decimal(1), 2, Status.SHUT)),
        (m.Tree, m.Tree(Cat("a"), [m.Tree(Dog("a")), m.Tree(None)])),
        (m.Page[Dog], m.Page[Dog]([Dog("a")])),
        (m.CatPage, m.CatPage([Cat("a")])),
        (m.Renamed, m.Renamed(Decimal(1))),
        (m.Row, {"id": 1}),
        (m.Row, {"at": datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1), "id": 1}),
        (m.Loose, m.Loose(status=Status.OPEN, more=[1])),
        (m.Box[Product], m.Box[Product](content=PRODUCT)),
        (m.Page[Order], m.Page([Order(orderId=1)])),
        (Order | m.RushOrder, m.RushOrder(orderId=1)),
        (pydantic.RootModel[list[UUID]], pydantic.RootModel[list[UUID]]([UUID(int=1)])),
        (Nested, [Decimal(1), [[Decimal(2)]]]),
        (Counter[str], Counter("aab")),
        (OrderedDict, OrderedDict(b=1, a=2)),
        (defaultdict[int, list[Cat]], defaultdict(list, {1: [Cat("a")]})),
        (deque[Path], deque([Path("a/b")])),
        (Mapping[tuple[int, int], Sequence[Cat]], {(1, 2): (Cat("a"),), (2, 1): [Cat("b")]}),
        (list[float] | list[dict], [float("inf")]),
        (Cat | Dog | dict, {"$Cat": {"name": "a"}}),
        (dict[str, int], {"$pairs": 1}),
        (Literal[1, True, "a", Status.OPEN], Status.OPEN),
        (Annotated[list[int], {"unhashable": []}], [1]),
        (SafeString, SafeString("<b>")),
    ],
)
def test_a_value_comes_back_the_same(kind, value):
    round_trip(kind, value)


def test_a_model_keeps_all_its_state_and_is_not_validated_again():
    order = Order(
        orderId=1,
        pet=Dog("a"),
        cost="2.5",
        at="2024-01-01T00:00+02:00",
        url="https://example.com",
        parts=[Order(orderId=5)],
    )
    order._seen.add(7)
    read = round_trip(Order, order)
    assert read == order
    assert read.model_dump_json(exclude_unset=True) == order.model_dump_json(exclude_unset=True)


def test_hooks_and_converters_do_not_run_twice():
    doubled = m.Doubled(1)
    assert doubled.costly
    assert round_trip(m.Doubled, doubled).text == "2"
    assert hash(round_trip(m.Hashed, m.Hashed(1))) == hash(m.Hashed(1))


ZONES = st.sampled_from([None, UTC, PARIS, timezone(timedelta(hours=-3, seconds=7))])
NAMES = st.text(max_size=3) | st.sampled_from(["1", "open", "$pairs", "$Cat", "$int"])
KEYS = [
    (int, st.integers() | st.just(2**70)),
    (str, NAMES),
    (bool, st.booleans()),
    (bytes, st.binary(max_size=3)),
    (Decimal, st.decimals(allow_nan=False)),
    (UUID, st.uuids()),
    (date, st.dates()),
    (time, st.times(timezones=ZONES)),
    (datetime, st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES)),
    (timedelta, st.timedeltas()),
    *((kind, st.from_type(kind)) for kind in (Status, Level, m.Rights, m.Corner)),
    *((kind, st.builds(kind, NAMES)) for kind in (Cat, Dog, m.Renamed)),
]
LEAVES = [
    *KEYS,
    (float, st.floats() | st.integers()),
    (type(None), st.none()),
    (m.Point, st.builds(m.Point, st.floats(), st.from_type(Level))),
    (Order, st.builds(Order, orderId=st.integers(), pet=st.builds(Dog, NAMES))),
]


@st.composite
def declared(draw, depth=3):
    """A type, and a strategy for its values."""
    if not depth or draw(st.integers(0, 5)) == 0:
        return draw(st.sampled_from(LEAVES))
    (a, values), (b, others) = draw(declared(depth - 1)), draw(declared(depth - 1))
    key, keys = draw(st.sampled_from(KEYS))
    match draw(st.sampled_from(["list", "set", "tuple", "dict", "dataclass", "model", "union", "union"])):
        case "list":
            return list[a], st.lists(values, max_size=2)
        case "set":
            return frozenset[key], st.frozensets(keys, max_size=3)
        case "tuple":
            return tuple[a, b], st.tuples(values, others)
        case "dict":
            return dict[key, a], st.dictionaries(keys, values, max_size=2)
        case "dataclass":
            kind = make_dataclass(f"Record{draw(st.integers(0, 1))}", [("a", a), ("b", b)])
            return kind, st.builds(kind, values, others)
        case "model":
            kind = pydantic.create_model("Model", a=(Any, ...))
            kind.model_fields["a"].annotation = a  # since pydantic has no schema for a Struct
            return kind, st.builds(kind, a=values)
    return a | b, values | others


@settings(
    derandomize=True, database=None, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.data())
def test_any_value_of_any_type_comes_back_the_same(data):
    kind, values = data.draw(declared())
    round_trip(kind, data.draw(values))
    stranger = data.draw(data.draw(declared(1))[1])
    try:
        codec_for(kind).dumps(stranger)
    except TypeError:
        return
    round_trip(kind, stranger)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (
            list[Product],
            [PRODUCT, Product(1, 1.5, 1, Status.OPEN)],
            "value[1].price is of type float, not Decimal",
        ),
        (Order, m.RushOrder(orderId=1), "RushOrder, not Order; name the subclass"),
        (Order, Order(orderId=1, token="hunter2"), "value.token is a secret"),
        (Cat | Dog, Dog(1), "value.name is of type int"),
        (dict[str, Any], {"a": [Status.OPEN]}, "value['a'][0] is of type Status"),
        (m.Row, {"id": 1, "other": 2}, "has the key 'other'"),
        (m.Row, {}, "lacks the key 'id'"),
        (tuple[int, int], (1,), "has 1 items"),
        (list[str], ["\ud800"], "value[0] has a lone surrogate"),
    ],
)
def test_a_refusal_names_the_path_and_the_cause(kind, value, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        codec_for(kind).dumps(value)


def test_a_cycle_is_refused():
    tree, items = m.Tree(None), []
    tree.children.append(tree)
    items.append(items)
    for codec, value in (codec_for(m.Tree), tree), (ExactJson(), items):
        with pytest.raises(TypeError, match="contains itself"):
            codec.dumps(value)


@pytest.mark.parametrize("kind", [complex, 5, list["Missing"], make_dataclass("A", [("a", type[int])])])  # noqa: F821
def test_an_unsupported_type_raises_at_once(kind):
    with pytest.raises(TypeError, match=r"can be stored|cannot be resolved"):
        codec_for(kind)


@pytest.mark.parametrize("fields", [[("a", Decimal)], [("b", str, "")], [("a", str), ("b", int, 0)], []])
def test_a_value_of_an_older_shape_is_not_read(fields):
    old = make_dataclass("Record", [("a", str)])
    with pytest.raises(ValueError, match="another version"):
        codec_for(make_dataclass("Record", fields)).loads(codec_for(old).dumps(old("1")))


def test_an_untyped_write_is_read_as_the_type_if_it_fits():
    assert codec_for(Cat | m.Tree).loads(b'{"name":"a"}') == Cat("a")
    for kind, data in (Cat | Dog, b'{"name":"a"}'), (Cat, b'{"name":1}'), (m.Tree, b'{"pet":null}'):
        with pytest.raises((TypeError, KeyError)):
            codec_for(kind).loads(data)


def test_spellings_of_one_type_share_values():
    assert codec_for(Product).loads(codec_for(Product | None).dumps(PRODUCT)) == PRODUCT
    assert codec_for(list[Dog | Cat]).loads(codec_for(list[Cat | Dog]).dumps([Dog("a")])) == [Dog("a")]
    for kind in int | float, float | int:
        round_trip(kind, 1), round_trip(kind, 1.0)


def test_an_ordinary_dataclass_is_read_by_msgspec_alone():
    assert codec_for(list[Product]).dumps([PRODUCT]).endswith(marks.QUICK)


def test_local_classes_may_be_recursive():
    @dataclass
    class Link:
        next: "Link | None"

    round_trip(Link, Link(Link(None)))


def test_codecs_are_kept_and_pickle():
    assert codec_for(Annotated[Cat, []]) is codec_for(Annotated[Cat, []])
    assert pickle.loads(pickle.dumps(codec_for(list[Cat]))) is codec_for(list[Cat])
    assert pickle.loads(pickle.dumps(ExactJson())).loads(b"1") == 1


@pytest.mark.parametrize(
    "value",
    [
        Status.OPEN,
        Level.LOW,
        Counter(),
        OrderedDict(),
        defaultdict(list),
        {Status.OPEN: 1},
        {1: 1},
        (1,),
        2**64,
    ],
)
def test_with_no_type_what_json_would_change_is_refused(value):
    with pytest.raises(TypeError, match=r"value\['a'\]\[0\] .* pass type="):
        ExactJson.dumps({"a": [value]})


def test_with_no_type_safe_html_is_stored_as_text():
    assert ExactJson.dumps([SafeString("<b>")]) == b'["<b>"]'
