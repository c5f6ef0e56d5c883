"""An application's types, and a comparison that owes nothing to the codecs."""

from __future__ import annotations

import enum
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import msgspec
import pydantic

T = TypeVar("T")
Status = enum.StrEnum("Status", ["OPEN", "SHUT"], module=__name__)
Level = enum.IntEnum("Level", ["LOW", "HIGH"], module=__name__)
Rights = enum.Flag("Rights", ["READ", "WRITE"], module=__name__)
Corner = enum.Enum("Corner", {"TOP": (0, 1), "BOTTOM": (0, 0)}, module=__name__)


@dataclass(frozen=True)
class Cat:
    name: str


@dataclass(frozen=True, slots=True)
class Dog:
    name: str


@dataclass
class Product:
    id: int
    price: Decimal
    weight: float
    status: Status


@dataclass(eq=False)
class Tree:
    pet: Cat | Dog | None
    children: list[Tree] = field(default_factory=list)


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class CatPage(Page[Cat]):
    pass


@dataclass
class Doubled:
    number: int

    def __post_init__(self):
        self.number *= 2
        self.text = str(self.number)

    @cached_property
    def costly(self):
        return object()


@attrs.frozen(cache_hash=True)
class Hashed:
    _code: int = attrs.field(converter=lambda code: code + 1)


class Renamed(msgspec.Struct, rename="camel", frozen=True):
    unit_price: Decimal | str = ""


class Point(NamedTuple):
    x: float
    level: Level


class Row(TypedDict):
    id: int
    at: NotRequired[datetime]


class Order(pydantic.BaseModel):
    id: int = pydantic.Field(alias="orderId")
    pet: Cat | Dog | None = None
    cost: Decimal = pydantic.Field(default=Decimal(0), exclude=True)
    at: pydantic.AwareDatetime | None = None
    url: pydantic.HttpUrl | None = None
    token: pydantic.SecretStr | None = None
    parts: list[Order] = []
    _seen: set[int] = pydantic.PrivateAttr(default_factory=set)

    @pydantic.field_validator("id")
    @classmethod
    def _next(cls, number):
        return number + 1


class RushOrder(Order):
    pass


class Loose(pydantic.BaseModel, extra="allow", use_enum_values=True):
    status: Status


class Box(pydantic.BaseModel, Generic[T]):
    content: T


def anatomy(value):
    """Equal for two values only if they agree in value and type at every depth."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return kind, value
    if isinstance(value, dict):
        return kind, [(anatomy(key), anatomy(part)) for key, part in value.items()]
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(anatomy(part)) for part in value)
    if isinstance(value, list | tuple | deque):
        return kind, [anatomy(part) for part in value]
    if isinstance(value, datetime | time):
        return kind, value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    if isinstance(value, pydantic.BaseModel):
        state = vars(value), value.model_fields_set, value.model_extra, value.__pydantic_private__
        return kind, anatomy(state)
    if names := getattr(kind, "__match_args__", None):
        return kind, anatomy([getattr(value, name) for name in names])
    return kind, repr(value)
