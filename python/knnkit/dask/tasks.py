"""Running tasks on a cluster."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import distributed
from distributed import Client, Future

T = TypeVar("T")


def current_client() -> Client:
    """Return the client that Dask would use."""
    try:
        return distributed.get_client()
    except ValueError:
        raise ValueError(
            "ShardedIndex needs a cluster; create a dask.distributed.Client first"
        ) from None


def submit(
    client: Client, function: Callable[..., T], *inputs: object, near: Iterable[str] = ()
) -> "Future[T]":
    """Run a task on one of the workers `near` or, if there are none or they are gone, anywhere.

    `inputs` are for futures. Bind other arguments to `function`, where Dask leaves them as they
    are: it would take a string or a tuple among the inputs for the name of a task.
    """
    workers = list(near) or None
    return client.submit(
        function, *inputs, pure=False, workers=workers, allow_other_workers=bool(workers)
    )


def send(client: Client, value: T) -> "Future[T]":
    """Put a value on a worker. Unlike scattered data, it comes back if that worker dies."""
    return submit(client, partial(copy.copy, value))


def workers_in_turn(client: Client) -> Iterator[list[str]]:
    """Yield each worker in turn, for ever. Left to itself, Dask would place shards unevenly."""
    return itertools.cycle([[worker] for worker in client.nthreads()] or [[]])
