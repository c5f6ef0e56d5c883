"""What every driver has."""

import os
import threading
from abc import abstractmethod
from collections.abc import Callable

from ..runtime import Runtime
from ..transport import Network


class Driver(Runtime, Network):
    @abstractmethod
    def notify(self, callback: Callable[[], object], is_async: bool) -> None:
        """Runs a user's callback where it cannot hold up renewal. Any thread may call this."""

    @abstractmethod
    def descriptors(self) -> list[int]:
        """Those of the open sockets."""

    def after_fork(self) -> None:
        """In the child: lets go of the sockets without a shutdown, which would cut off the parent too."""
        self.mutex, self.stopped = threading.RLock(), True
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in self.descriptors():
            if descriptor >= 0:
                os.dup2(nothing, descriptor, inheritable=False)  # their objects still mean to close them
        os.close(nothing)
