"""Users' values as bytes, such that what is read equals what was written, in value and type."""

from collections.abc import Callable

from .plain import LARGEST_VALUE, Codec, ExactJson

__all__ = ["LARGEST_VALUE", "Codec", "ExactJson", "codec_for", "codec_of"]


def codec_for(kind: object) -> Codec:
    raise NotImplementedError


def codec_of(function: Callable[..., object]) -> Codec:
    return ExactJson()
