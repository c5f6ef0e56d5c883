"""All that a client knows of whether one server's word can be relied on.

| It cannot, when it may have... | So...                                                          |
|--------------------------------|----------------------------------------------------------------|
| been replaced (replicas.py)    | a write counts once every replica has it, or a majority vouches |
| just restarted (runs.py)       | for a grace nobody is granted, and holders write themselves back |
| evicted a lock (evictions.py)  | a grant is refused until the holder must have been told          |

`Trust` draws the conclusions from replies and does no waiting. `Inquiries` asks what it still needs to know.
"""

from .inquiries import Inquiries
from .judge import Check, Trust
from .runs import DEFAULT_GRACE, Grace, Run

__all__ = ["DEFAULT_GRACE", "Check", "Grace", "Inquiries", "Run", "Trust"]
