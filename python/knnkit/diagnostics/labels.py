"""Checks on the targets. They read every row, since a sample would miss what is rare."""

import math

import numpy as np

from .._arrays import Ints
from .._input import Matrix, PackedBits, Rows, Table
from ..estimators.seeds import seeds_of
from ..estimators.targets import objects
from .report import Finding, listed
from .study import Study

# The largest class over the smallest. At 4, four of five neighbours picked blindly outvote it.
_IMBALANCED = 4
# How far equal rows' quantities may spread, in standard deviations of y, and still be replicates.
_REPLICATE_SPREAD = 0.25
# Columns that are hashed first, which rules out most rows at a fraction of the cost.
_SCREENED_COLUMNS = 4


def conflicts(study: Study) -> Finding | None:
    """Find equal rows whose targets differ."""
    if study.target is None:
        return None
    rows, groups = _duplicates(study.rows)
    values, sizes = study.target.values[rows], np.bincount(groups)[groups]
    allowed = 0 if study.target.classes else _REPLICATE_SPREAD**2
    differ = np.zeros(len(rows), np.bool_)
    for output in values.T:
        gaps = output - np.bincount(groups, output)[groups] / sizes
        differ |= np.bincount(groups, gaps**2)[groups] / sizes > allowed
    if not differ.any():
        return None
    rows, groups = rows[differ], groups[differ]
    return Finding(
        "conflicts",
        f"{len(rows):,} rows are duplicates with conflicting "
        f"{'labels' if study.target.classes else 'targets'}, such as rows "
        f"{listed(rows[groups == groups[0]].tolist())}. No model can get them all right.",
        "If they are mistakes, correct or drop them. If not, add a column that tells them apart, "
        "or use a k that is large enough to average over them.",
        len(rows) / study.count,
        rows=rows.tolist(),
    )


def _duplicates(values: Rows) -> tuple[Ints, Ints]:
    """Return the rows that equal another, by a 64-bit hash, and a number for each one's group."""
    values = values.codes if isinstance(values, PackedBits) else values
    if not isinstance(values, np.ndarray) or values.shape[1] <= _SCREENED_COLUMNS:
        return _repeated(values)
    suspects = _repeated(values[:, :: math.ceil(values.shape[1] / _SCREENED_COLUMNS)])[0]
    rows, groups = _repeated(values[suspects]) if len(suspects) else (suspects, suspects)
    return suspects[rows], groups


def _repeated(values: Matrix) -> tuple[Ints, Ints]:
    hashes = seeds_of(Table("X", values, values.shape), 0)
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(sizes[groups] > 1)
    return rows, groups[rows]


def imbalance(study: Study) -> Finding | None:
    """Find classes that are outvoted by their numbers alone."""
    target = study.target
    if target is None or not target.classes:
        return None
    outputs = [np.bincount(codes) for codes in target.values.T]
    ratios = [counts.max() / counts.min() if counts[1:].size else np.inf for counts in outputs]
    worst = int(np.argmax(ratios))
    counts, labels, ratio = outputs[worst], objects(target.classes[worst]), float(ratios[worst])
    where = f"output {worst} of y" if outputs[1:] else "y"
    if len(counts) == 1:
        problem = f"Every row of {where} is {labels[0]!r}, so that is all a model can predict."
        return Finding("imbalance", problem, "Add rows of the other classes.", ratio)
    if ratio < _IMBALANCED:
        return None
    return Finding(
        "imbalance",
        f"The classes in {where} are imbalanced: {labels[counts.argmax()]!r} has "
        f"{counts.max():,} rows and {labels[counts.argmin()]!r} has {counts.min():,}, so it is "
        "easily outvoted.",
        "Pass class_weight='balanced', or a cost matrix, and choose k with "
        "scoring='balanced_accuracy'.",
        ratio,
    )
