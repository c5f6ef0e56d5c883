"""Users' values as bytes, such that what is read equals what was written, in value and type."""

from .annotated import codec_of
from .evolved import loads_evolved
from .plain import LARGEST_VALUE, Codec, ExactJson, TooLong
from .typed import codec_for

__all__ = ["LARGEST_VALUE", "Codec", "ExactJson", "TooLong", "codec_for", "codec_of", "loads_evolved"]
