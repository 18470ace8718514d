"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator

# Takes the fraction of the work that is done.
Progress = Callable[[float], object] | None

_HIDDEN = contextlib.nullcontext()


def bar(
    wanted: bool, label: str, total: int, unit: str
) -> contextlib.AbstractContextManager[Progress]:
    """Show a bar of `total` units, if one is wanted."""
    return _shown(label, total, unit) if wanted else _HIDDEN


@contextlib.contextmanager
def _shown(label: str, total: int, unit: str) -> Iterator[Progress]:
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=total, unit=unit) as shown:

        def report(fraction: float) -> None:
            shown.update(max(round(min(fraction, 1) * total) - shown.n, 0))

        yield report
        report(1)


@contextlib.contextmanager
def counter(wanted: bool, label: str, total: int | None) -> Iterator[Callable[[int], object]]:
    """Count rows, of which the `total` may be unknown. It yields a function that adds some."""
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=total, unit="row", disable=not wanted) as shown:
        yield shown.update
