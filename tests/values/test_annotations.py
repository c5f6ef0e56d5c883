"""A return annotation is used when it is true, and does no harm when it is not."""

import functools
import pickle
from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Optional, TypedDict

import pytest
from django.utils.safestring import SafeString

from redislock.values import codec_for, codec_of

from .models import Cat, Dog, Status, anatomy


def returning(annotation):
    def function() -> annotation: ...

    return codec_of(function)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Cat, Cat("a")),
        ("'list[Cat]'", [Cat("a")]),
        (Optional["Cat"], Cat("a")),
        (Annotated[Cat, {}], Cat("a")),
        (Awaitable[Cat], Cat("a")),
        (Status, Status.OPEN),
        (Counter[str], Counter("a")),
        (SafeString, SafeString("a")),
        (float, float("inf")),
        (Cat, None),
        (Cat, {"name": "a"}),
        (Status, "open"),
        (tuple[int, ...], [1]),
        (int, "a"),
        (Iterator[int], [1]),
        ("Missing", {"a": 1}),
        ("not even Python", 1),
    ],
)
def test_another_process_reads_what_the_function_returned(annotation, value):
    data = returning(annotation).dumps(value)
    for codec in returning(annotation), pickle.loads(pickle.dumps(returning(annotation))):
        for _ in range(2):  # before and after it is resolved
            assert anatomy(codec.loads(data)) == anatomy(value)


class Totals(TypedDict):
    a: list[float]


@pytest.mark.parametrize("annotation", [Any, dict, dict[str, list[float]] | None, Totals, "Missing"])
def test_plain_annotations_write_and_read_what_the_release_does(annotation):
    assert returning(annotation).dumps({"a": [1]}) == b'{"a":[1]}'
    assert anatomy(returning(annotation).loads(b'{"a":[1]}')) == anatomy({"a": [1]})


def test_a_plain_value_is_never_wrapped_in_what_the_release_would_misread():
    assert returning(list[Cat] | list[Dog]).dumps([]).strip() == b"[]"


def test_an_unmarked_value_is_read_only_if_both_readings_agree():
    assert returning(Sequence[int]).loads(b"[1]") == [1]
    assert returning(list[Cat]).loads(b"[]") == []
    for annotation, data in (Status, b'"open"'), (Cat, b'{"name":"a"}'), (tuple[int, ...], b"[1]"):
        with pytest.raises(ValueError, match="no type"):
            returning(annotation).loads(data)


def test_a_changed_annotation_does_not_read_the_old_values():
    for annotation in Dog, dict, "Missing":
        with pytest.raises(ValueError, match="another type"):
            returning(annotation).loads(returning(Cat).dumps(Cat("a")))


def test_an_annotation_and_an_explicit_type_share_values():
    assert returning(Cat | None).loads(codec_for(Cat).dumps(Cat("a"))) == Cat("a")


def test_local_and_later_classes_are_found_through_wrappers():
    @dataclass
    class Earlier:
        number: int

    async def load(key) -> "tuple[Earlier, Later]":
        return Later(key)

    codec = codec_of(functools.partial(functools.cache(load), 1))

    @dataclass
    class Later:
        earlier: "Earlier"

    value = Earlier(1), Later(Earlier(2))
    assert codec.loads(codec.dumps(value)) == value


def test_a_refusal_says_why_the_annotation_did_not_help():
    with pytest.raises(TypeError, match="'Missing' cannot be resolved"):
        returning("Missing").dumps(Cat("a"))
    with pytest.raises(TypeError, match="of type Dog, not Cat"):
        returning(Cat).dumps(Dog("a"))
    with pytest.raises(TypeError, match=r"Counter.*pass type="):
        returning(dict[str, int]).dumps(Counter("a"))


def test_rendered_html_may_be_declared_as_text():
    assert returning(str).dumps(SafeString("<b>")) == b'"<b>"'
