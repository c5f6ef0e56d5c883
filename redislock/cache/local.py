"""Entries kept in this process: the local tier, and what was loaded during an outage."""

import math
from collections import OrderedDict

from ..runtime import now
from .entries import Tags

LONGEST_LIFE = 60.0  # bounds the harm of a change that nobody announced, such as a flush
LONGEST_PAUSE = 1.5  # between ticks. After a longer one, invalidations may lie unread or be lost.
TAG_MESSAGE = "~rl{tag}"  # before a tag, where a message otherwise is a key
MOST_DROPPED_TAGS = 10_000


class Shelf:
    def __init__(self, size: int, longest_life: float = math.inf) -> None:
        self._size, self._longest_life = size, longest_life
        self._entries: OrderedDict[str, tuple[float, bytes, Tags, int]] = OrderedDict()
        self._dropped_tags: dict[str, int] = {}  # each with the generation that this began
        self._usable_until = math.inf
        # Rises with every invalidation, so that a reply which one has overtaken is not kept.
        self.generation = 0

    def get(self, key: str, tags: Tags = ()) -> bytes | None:
        """The one method that needs no mutex."""
        dropped = self._dropped_tags  # first, since `clear` replaces it
        try:
            expires, entry, its_tags, generation = self._entries[key]
            self._entries.move_to_end(key)
        except KeyError:
            return None
        if (tags or its_tags) and (
            any(tag not in its_tags for tag in tags)
            or any(dropped.get(tag, 0) > generation for tag in its_tags)
        ):
            return None
        return entry if expires > now() < self._usable_until else None

    def put(
        self, key: str, entry: bytes, tags: Tags, asked_at: float, life: float, generation: int | None
    ) -> None:
        if generation == self.generation and life > 0:
            self._entries[key] = asked_at + min(life, self._longest_life), entry, tags, generation
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)

    def drop(self, name: str) -> None:
        """A key, or `TAG_MESSAGE` and a tag."""
        self.generation += 1
        if not name.startswith(TAG_MESSAGE):
            self._entries.pop(name, None)
        elif self._entries and len(self._dropped_tags) < MOST_DROPPED_TAGS:
            self._dropped_tags[name.removeprefix(TAG_MESSAGE)] = self.generation
        else:
            self.clear()

    def clear(self) -> None:
        self.generation += 1
        self._entries.clear()
        self._dropped_tags = {}


class LocalTier(Shelf):
    """It holds an entry only while a push would tell it of an invalidation."""

    def __init__(self, size: int) -> None:
        super().__init__(size, LONGEST_LIFE)
        self._usable_until = now() + LONGEST_PAUSE

    def pushed(self, message: bytes) -> None:
        self.drop(message.decode(errors="replace"))

    def disconnected(self) -> None:
        self.clear()

    def tick(self) -> None:
        if now() >= self._usable_until:
            self.clear()
        self._usable_until = now() + LONGEST_PAUSE
