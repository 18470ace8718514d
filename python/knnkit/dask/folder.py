"""Shards as files in a folder, which docs/dask.md specifies. Only workers touch the folder.

Each save writes its shards to a new directory, and then replaces the manifest that names the
directory. So at any moment, the manifest names one whole index.
"""

import dataclasses
import json
import os
import re
import shutil
import uuid
from functools import partial
from pathlib import Path
from typing import Self

import distributed
from distributed import Client

from .._input.saved import Header
from ..index import file, saved
from ..metrics import Metric
from .chunks import spans
from .cluster import Cluster, summarize
from .shard import ScriptPlugins, Shard
from .tasks import submit, workers_in_turn

FORMAT_VERSION = 1

_FORMAT = "knnkit shards"
_MANIFEST = "knnkit-shards.json"
_DIRECTORY = re.compile(r"shards-[0-9a-f]{32}")
_MUST_SHARE = "every worker must see the folder at this path"


def absolute(folder: str | os.PathLike[str]) -> Path:
    """Return a path that does not depend on a worker's directory."""
    if "://" in os.fspath(folder):
        raise ValueError(f"{folder} is a URL; pass the path of a folder that the workers share")
    return Path(folder).expanduser().absolute()


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a folder holds."""

    directory: Path
    metrics: list[Header]
    rows: list[int]  # of each shard
    checksums: list[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's manifest, and check it."""
        path = folder / _MANIFEST
        if not path.is_file():
            raise FileNotFoundError(
                f"{folder} holds no saved ShardedIndex, as it has no {_MANIFEST}; {_MUST_SHARE}"
            )
        try:
            fields = json.loads(path.read_bytes())
            _require(fields["format"] == _FORMAT, "it was not written by knnkit")
            if (version := fields["version"]) == FORMAT_VERSION:
                return cls._from_fields(folder, fields)
        except (LookupError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from error
        raise ValueError(
            f"{folder} has format version {version!r}, and this knnkit reads up to "
            f"{FORMAT_VERSION}; a newer knnkit may read it"
        )

    @classmethod
    def _from_fields(cls, folder: Path, fields: Header) -> Self:
        rows = [shard["rows"] for shard in fields["shards"]]
        checksums = [shard["crc32"] for shard in fields["shards"]]
        metrics = [{f: m[f] for f in ("name", "version", "built_in")} for m in fields["metrics"]]
        _require(_DIRECTORY.fullmatch(fields["directory"]), "it names no directory of shards")
        _require(rows and all(type(count) is int and count > 0 for count in rows), "it has no rows")
        _require(sum(rows) == fields["rows"], "its shards' rows do not add up")
        _require(metrics, "it names no metric")
        return cls(folder / fields["directory"], metrics, rows, checksums)

    def commit(self) -> str | None:
        """Make this the folder's index. Delete the one that it replaces, and return its name."""
        folder = self.directory.parent
        fields = {
            "format": _FORMAT,
            "version": FORMAT_VERSION,
            "directory": self.directory.name,
            "metrics": self.metrics,
            "rows": sum(self.rows),
            "shards": [
                {"rows": rows, "crc32": checksum}
                for rows, checksum in zip(self.rows, self.checksums, strict=True)
            ],
        }
        try:
            old = self.read(folder).directory
        except (FileNotFoundError, ValueError):
            old = None
        with file.replacing(folder / _MANIFEST) as stream:
            stream.write(json.dumps(fields, indent=1).encode())
        # Dask runs a task again if its worker dies, so the old one may be this one.
        if old is None or old == self.directory:
            return None
        shutil.rmtree(old, ignore_errors=True)
        return old.name


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _path(directory: Path, number: int) -> Path:
    return directory / f"{number}.knn"


def _write(shard: Shard, path: Path) -> str:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"a worker cannot see {path.parent}; {_MUST_SHARE}")
    shard.index.save(path)
    return file.checksum(path)


def _find(path: Path, checksum: str) -> Path:
    """Return the path of a shard, if the file there is the one that was saved."""
    if not path.is_file():
        raise FileNotFoundError(
            f"the shard {path} is missing; restore it or, if the folder has been saved over since, "
            f"load it again. Also, {_MUST_SHARE}"
        )
    if file.checksum(path) != checksum:
        raise ValueError(f"{path} is damaged, or is not the shard that {_MANIFEST} lists")
    return path


def save(cluster: Cluster, folder: Path) -> str | None:
    """Write the shards. Return the name of the directory that they replace, if any."""
    client, directory = cluster.client, folder / f"shards-{uuid.uuid4().hex}"
    submit(client, partial(directory.mkdir, parents=True, exist_ok=True)).result()
    run = cluster.runner()
    writes = [
        run(ids, partial(_write, path=_path(directory, number)))
        for number, ids in enumerate(cluster.shards)
    ]
    try:
        # Even if one fails, the others must finish before their files can be deleted.
        for _ in distributed.as_completed(writes, loop=client.loop):
            pass
        checksums = cluster.gather(writes)
    except BaseException:
        client.cancel(writes)
        submit(client, partial(shutil.rmtree, directory, ignore_errors=True)).result()
        raise
    metrics = saved.identities(cluster.template.settings)
    manifest = Manifest(directory, metrics, [*map(len, cluster.shards)], checksums)
    return submit(client, manifest.commit).result()


def load(
    client: Client,
    folder: Path,
    mmap: bool,
    given: list[Metric],
    n_jobs: int | None,
    progress: bool,
) -> tuple[Cluster, str]:
    """Have the workers read the shards. Return them, and the name of their directory."""
    manifest = submit(client, partial(Manifest.read, folder)).result()
    # Found here, since a script's metrics are registered on the client alone.
    metrics = saved.find_metrics(manifest.metrics, given)
    named = ScriptPlugins(metrics)
    shards, workers = {}, workers_in_turn(client)
    for number, ids in enumerate(spans(manifest.rows)):
        path = partial(_find, _path(manifest.directory, number), manifest.checksums[number])
        read = partial(Shard.load, path, ids.start, mmap, metrics, named, n_jobs)
        shards[ids] = submit(client, read, near=next(workers))
    summaries = summarize(client, shards, "load", progress)
    if [summary.rows for summary in summaries] != manifest.rows:
        raise ValueError(f"{folder / _MANIFEST} is damaged: its rows are not those of its shards")
    first = next(iter(shards.values()))
    template = submit(client, Shard.template, first, near=client.who_has([first])[first.key])
    return Cluster(template.result(), shards, summaries), manifest.directory.name
