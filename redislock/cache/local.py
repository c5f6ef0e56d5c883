"""The in-process tier. It holds an entry only while a push would tell it of an invalidation."""

from collections import OrderedDict

from ..runtime import now

LONGEST_LIFE = 60.0  # bounds the harm of a change that nobody announced, such as a flush


class LocalTier:
    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        # Rises with every invalidation, so that a reply which one has overtaken is not kept.
        self.generation = 0

    def get(self, key: str) -> bytes | None:
        """The one method that needs no mutex."""
        try:
            expires, entry = self._entries[key]
            self._entries.move_to_end(key)
        except KeyError:
            return None
        return entry if now() < expires else None

    def put(self, key: str, entry: bytes, asked_at: float, life: float, generation: int | None) -> None:
        if generation == self.generation and life > 0:
            self._entries[key] = asked_at + min(life, LONGEST_LIFE), entry
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)

    def drop(self, key: str) -> None:
        self.generation += 1
        self._entries.pop(key, None)

    def pushed(self, message: bytes) -> None:
        self.drop(message.decode(errors="replace"))

    def clear(self) -> None:
        self.generation += 1
        self._entries.clear()

    disconnected = clear
