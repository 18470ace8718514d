"""Checks and wording that many error messages share."""

import numbers
from collections.abc import Iterable

import numpy as np

# Other libraries' words for what knnkit calls otherwise.
_SYNONYMS = {
    "angular": "cosine",
    "dot": "inner_product",
    "dot_product": "inner_product",
    "ip": "inner_product",
    "edit": "levenshtein",
    "geodesic": "great_circle",
    "l1": "manhattan",
    "l2": "euclidean",
    "pearson": "correlation",
    "taxicab": "manhattan",
}
# How alike two names must be, from 0 to 1, for one to pass as a misspelling of the other.
_ALIKE = 0.65


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not a known `kind`, and what was probably meant."""
    import difflib

    known = sorted(known)
    word = str(name).lower()
    word = _SYNONYMS[word] if _SYNONYMS.get(word) in known else word
    close = difflib.get_close_matches(word, known, n=1, cutoff=_ALIKE)
    guess = f"; did you mean {close[0]!r}?" if close else "."
    choices = f"Choose from: {', '.join(known)}" if known else "There are none"
    return f"unknown {kind} {name!r}{guess} {choices}"


def whole_number(value: object, name: str, least: int | None = 1) -> int:
    """Return `value` as an int, unless it is something else or below `least`."""
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return value


def seed_of(random_state: object) -> int:
    """Return a 32-bit seed: 0 for None, and one that is drawn from a NumPy generator."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return whole_number(0 if random_state is None else random_state, "random_state", 0) % 2**32


class blame:
    """Add the name of a plugin to whatever its code raises, and keep the error's type.

    It is a class because `contextlib.contextmanager` takes three times as long to enter and leave.
    """

    def __init__(self, culprit: str) -> None:
        self._culprit = culprit

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and self._culprit not in (message := str(error)):
            if error.args in ((), (message,)):
                error.args = (f"{self._culprit} failed: {message}",)
            else:
                error.add_note(f"raised by {self._culprit}")
