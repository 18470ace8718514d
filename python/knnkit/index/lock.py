"""A lock that survives a fork."""

import os
import threading


class ProcessLocks(dict[int, "threading.RLock"]):
    """One lock for each process: a forked child would wait for ever on one that a thread held.

    A thread can take it again, as it does when a signal handler interrupts it.
    """

    @property
    def current(self) -> "threading.RLock":
        """The lock of the running process."""
        return self.setdefault(os.getpid(), threading.RLock())
