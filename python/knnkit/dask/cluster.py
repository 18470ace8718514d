"""The client's side of the shards: futures for them, and the way to run tasks on them."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Self, TypeVar

import numpy as np
from distributed import Client, Future

from .._arrays import Array, Ints
from ..index import labels
from ..index.progress import bar
from ..index.settings import Settings
from .chunks import LazyChunks, is_collection
from .shard import ScriptPlugins, Shard, Summary, Template
from .tasks import current_client, send, submit, workers_in_turn

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Cluster:
    """The shards, by their ids. It is also the `Catalog` of all their keys."""

    template: Template
    shards: "dict[range, Future[Shard]]"
    summaries: list[Summary]

    @classmethod
    def build(
        cls,
        settings: Settings,
        rows: LazyChunks,
        keys: object,
        groups: object,
        sample: int | None,
        progress: bool,
    ) -> Self:
        """Make a shard of each chunk."""
        client, everything = rows.client, range(len(rows))
        chunk_keys, chunk_groups = _labels(keys, "key", rows), _labels(groups, "group", rows)
        chunks = rows.compute(everything)
        if sample is not None:
            training = everything[:: max(len(rows) // sample, 1)]
        elif settings.choice.learns:
            training = everything
        else:
            training = next(iter(rows.chunks))
        template = submit(client, partial(Template.learn, settings), chunks.take(training)).result()
        named, workers = ScriptPlugins([settings.choice.metric]), workers_in_turn(client)
        shards = {
            ids: submit(
                client,
                partial(Shard.build, template, named, ids.start),
                chunk,
                chunk_keys.pop(ids, None),
                chunk_groups.pop(ids, None),
                near=next(workers),
            )
            for ids, chunk in chunks.futures.items()
        }
        del chunks  # so that Dask frees each one once its shard is built
        return cls(template, shards, summarize(client, shards, "build", progress))

    @property
    def client(self) -> Client:
        """The shards' client. A pickle comes without one, and takes the current one."""
        for shard in self.shards.values():
            if shard.client is None:
                shard.bind_client(current_client())
        client: Client = shard.client
        return client

    @property
    def issued(self) -> int:
        """The number of rows."""
        return next(reversed(self.shards)).stop

    @property
    def no_keys(self) -> Array | None:
        """An empty array of the keys' type, if there are keys."""
        dtypes = {summary.key_dtype for summary in self.summaries}
        return None if self.summaries[0].key_dtype is None else np.empty(0, np.result_type(*dtypes))

    def keys(self, ids: Ints) -> Array | None:
        """Fetch the keys of some ids."""
        if (no_keys := self.no_keys) is None:
            return None
        wanted, places = np.unique(ids.ravel(), return_inverse=True)
        parts = np.split(wanted, wanted.searchsorted([span.stop for span in self.shards][:-1]))
        run = self.runner()
        pairs = zip(self.shards, parts, strict=True)
        futures = [run(span, partial(Shard.keys, ids=part)) for span, part in pairs if len(part)]
        return np.concatenate([no_keys, *self.gather(futures)])[places].reshape(ids.shape)

    def runner(self) -> "Runner":
        """Look up where the shards are now."""
        client = self.client
        return Runner(client, self.shards, client.who_has(list(self.shards.values())))

    def gather(self, futures: "list[Future[T]]") -> list[T]:
        """Wait for tasks on the shards."""
        try:
            results: list[T] = self.client.gather(futures)
        except CancelledError as error:
            raise RuntimeError(
                "the cluster no longer has this index's shards; build or load it again. To keep an "
                "index for other clients, publish it with client.publish_dataset"
            ) from error
        return results


@dataclasses.dataclass(frozen=True)
class Runner:
    """Sends tasks to the workers that have their shards, so that no shard has to move."""

    client: Client
    shards: "dict[range, Future[Shard]]"
    workers: dict[object, list[str]]

    def __call__(self, ids: range, method: Callable[..., T], *inputs: object) -> "Future[T]":
        """Call a method of the shard that has these ids."""
        shard = self.shards[ids]
        return submit(self.client, method, shard, *inputs, near=self.workers.get(shard.key, ()))


def summarize(
    client: Client, shards: "dict[range, Future[Shard]]", label: str, progress: bool
) -> list[Summary]:
    """Wait until the shards are ready, or raise the error of the first that fails."""
    count = sum(map(len, shards))
    with bar(progress, label, count, "row") as report:
        for ids, shard in shards.items():
            if error := shard.exception():
                raise error
            if report:
                report(ids.stop / count)
    run = Runner(client, shards, client.who_has(list(shards.values())))
    summaries: list[Summary] = client.gather([run(ids, Shard.summary) for ids in shards])
    return summaries


def _labels(values: object, what: str, rows: LazyChunks) -> "dict[range, Future[object]]":
    """Return the keys or groups of each chunk of rows, however they are chunked themselves."""
    client, count = rows.client, len(rows)
    if values is None:
        return {}
    if is_collection(values):
        chunks = LazyChunks.of(client, values)
        if len(chunks) != count:
            raise ValueError(
                f"there are {len(chunks)} {what}s; give one {what} for each of {count} rows"
            )
        computed = chunks.compute(range(count))
        return {ids: computed.take(ids) for ids in rows.chunks}
    if what == "group" and labels.is_lone(values):
        return dict.fromkeys(rows.chunks, send(client, values))
    listed = labels.one_for_each(values, count, what)
    return {ids: send(client, listed[ids.start : ids.stop]) for ids in rows.chunks}
