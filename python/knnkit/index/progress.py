"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator

# Takes the fraction of the work that is done.
Progress = Callable[[float], object] | None


@contextlib.contextmanager
def bar(wanted: bool, label: str, total: int, unit: str) -> Iterator[Progress]:
    """Show a bar of `total` units, if one is wanted."""
    if not wanted:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=total, unit=unit) as shown:

        def report(fraction: float) -> None:
            shown.update(max(round(min(fraction, 1) * total) - shown.n, 0))

        yield report
        report(1)


def share(progress: Progress, start: int, stop: int, total: int) -> Progress:
    """Return the progress of one part of the work."""
    return progress and (lambda fraction: progress((start + fraction * (stop - start)) / total))
