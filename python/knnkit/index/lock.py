"""A lock that survives a fork."""

import os
import threading


class Locks(dict[int, threading.Lock]):
    """One lock for each process: a forked child would wait for ever on one that a thread held."""

    @property
    def own(self) -> threading.Lock:
        """The current process's lock."""
        return self.setdefault(os.getpid(), threading.Lock())
