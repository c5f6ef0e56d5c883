"""The `redislock.site` label. Each value is a time series, so there must be few."""

from ..locks.sites import LONGEST_SITE, Site

MOST_LABELS, MOST_TEMPLATES = 200, 5  # in a process, and on one function
OTHER = "other"


class Labels:
    """A label is never taken back, so that a series always means the same."""

    def __init__(self) -> None:
        self.given: dict[str, None] = {}
        self._by_group: dict[str, str] = {}
        self._templates: dict[bytes, int] = {}  # how many have a label, by the place of their function

    def of(self, site: Site) -> str:
        if label := self._by_group.get(site.group):
            return label
        templates = self._templates.get(site.stored, 0)
        if templates < MOST_TEMPLATES and len(self._by_group) < MOST_LABELS:
            self._templates[site.stored] = templates + 1
            label = self._by_group[site.group] = self._give(site.group)
            return label
        # As with lock(f"invoice:{id}")(function), whose templates are raw names.
        return self._give(site.stored.decode(errors="replace").replace(",", " ").strip() or OTHER)

    def _give(self, text: str) -> str:
        label = printable(text)
        if label not in self.given and len(self.given) >= MOST_LABELS:
            label = OTHER
        self.given[label] = None
        return label


def printable(text: str) -> str:
    """A file's name may have a lone surrogate, which would fail the whole export."""
    text = text[:LONGEST_SITE]
    return text if text.isprintable() else repr(text)[1:-1][:LONGEST_SITE]
