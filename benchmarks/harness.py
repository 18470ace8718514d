"""Times knnkit beside its peers: one process each, warmed up, taking turns, answers compared."""

import dataclasses
import functools
import importlib
import multiprocessing
import os
import pkgutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SHORTEST = 0.05  # seconds: a quicker call is repeated
PATIENCE = 4.0  # seconds: a slower call gets fewer rounds


def same_values(ours, theirs, floor: float = 0) -> float:
    """The share of values that agree, allowing for a peer that works in float32."""
    count = min(len(ours), len(theirs))
    ours, theirs = np.asarray(ours[:count]), np.asarray(theirs[:count])
    if ours.dtype.kind not in "fiu":
        return float(np.mean(ours == theirs))
    margin = max(2e-3 * np.abs(ours).mean(), floor)
    return float(np.isclose(ours, theirs, rtol=2e-3, atol=margin).mean())


@dataclasses.dataclass(frozen=True)
class Row:
    """One comparison.

    A contender takes the data, builds what it needs, and returns the call to be timed. That returns
    one entry per query, so a slow peer may answer only the first few. A contender's name up to the
    first space picks its process; the first contender is the one that is judged. Its set-up time is
    the time to the end of its first call, less that of a later call, so it includes lazy builds.
    A call with the attribute `build_seconds` reports that instead.
    """

    name: str
    data: Callable[[], tuple]
    contenders: dict[str, Callable[..., Callable[[], Any]]]
    target: float = 1.0
    agreement: Callable[[Any, Any], float] = same_values
    least_agreement: float = 0.99


@functools.cache
def all_rows() -> dict[str, Row]:
    folder = Path(__file__).with_name("rows")
    modules = [
        importlib.import_module(f"rows.{m.name}") for m in pkgutil.iter_modules([str(folder)])
    ]
    return {row.name: row for module in modules for row in module.ROWS}


def _serve(connection) -> None:
    call = None
    while True:
        order = connection.recv()
        try:
            if order == "time":
                start, calls = time.perf_counter(), 0
                while not calls or time.perf_counter() - start < SHORTEST:
                    call()
                    calls += 1
                connection.send((time.perf_counter() - start) / calls)
                continue
            call, row = None, all_rows()[order[0]]
            data, start = row.data(), time.perf_counter()
            call = row.contenders[order[1]](*data)
            answer = call()
            connection.send(
                (getattr(call, "build_seconds", None), time.perf_counter() - start, answer)
            )
        except Exception as error:
            connection.send(error)


def environment(library: str) -> dict[str, str]:
    """Each library's best setting, or its best with AVX2 alone if knnkit is held to that."""
    env = {
        k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    if env.get("KNNKIT_SIMD", "").startswith(("avx2", "avxvnni")):
        return env | {
            "OPENBLAS_CORETYPE": "Haswell",
            "FAISS_OPT_LEVEL": "avx2",
            "FAISS_SIMD_LEVEL": "AVX2",
        }
    # The OpenBLAS inside faiss does not recognise recent CPUs, and falls back to a slow kernel.
    if library == "faiss" and np._core._multiarray_umath.__cpu_features__.get("AVX512F"):
        env["OPENBLAS_CORETYPE"] = "SkylakeX"
    return env


@functools.cache
def _worker(library: str, seat: int):
    ours, theirs = multiprocessing.Pipe()
    saved, env = dict(os.environ), environment(library)
    os.environ.clear()
    os.environ.update(env)
    multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,)).start()
    os.environ.clear()
    os.environ.update(saved)
    return ours


def _ask(worker, order):
    time.sleep(0.02)  # for the last contender's threads to stop spinning
    worker.send(order)
    reply = worker.recv()
    if isinstance(reply, Exception):
        raise reply
    return reply


@dataclasses.dataclass
class Result:
    """One contender's figures."""

    name: str
    build: float
    rate: float  # queries per second
    agreement: float


def measure(row: Row, rounds: int) -> list[Result]:
    libraries = [name.split()[0] for name in row.contenders]
    seats = [
        _worker(library, libraries[:at].count(library)) for at, library in enumerate(libraries)
    ]
    workers = dict(zip(row.contenders, seats, strict=True))
    prepared = {name: _ask(worker, (row.name, name)) for name, worker in workers.items()}
    times = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            if sum(times[name]) < PATIENCE:
                times[name].append(_ask(worker, "time"))
    ours = next(iter(prepared.values()))[-1]
    results = []
    for name, (reported, until_answer, answer) in prepared.items():
        seconds = statistics.median(times[name])
        built = max(until_answer - seconds, 0) if reported is None else reported
        results.append(Result(name, built, len(answer) / seconds, row.agreement(ours, answer)))
    return results


def stop() -> None:
    for process in multiprocessing.active_children():
        process.terminate()
