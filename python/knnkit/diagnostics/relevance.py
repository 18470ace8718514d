"""The check for columns that say nothing about the target."""

import itertools

import numpy as np
from scipy.stats import rankdata

from .._arrays import Flags, Floats, Ints
from .._input import dense, to_floats
from . import association
from .report import CannotCheck, Finding, listed
from .study import Study, sample
from .target import Target, standardised

# The rows that are tested, and the values that they may hold. More reveal weaker effects.
_ROWS, _VALUES = 5000, 1 << 20
_FEWEST_ROWS = 50
# Rows that must differ from a column's usual value before it can be judged.
_FEWEST_UNUSUAL = 20
# Classes or outputs that are tested; the rest are mixed into these.
_TARGETS = 10
# A column is useful below this p-value in any test. One or two in a hundred pass by luck.
_USEFUL = 0.002
# With at most this many columns, the doubtful ones are also tried in searches of their own.
_TRIED_IN_TURN = 16
# The rows needed to call a column useless, times the share of y's variance that is unexplained.
_ROWS_TO_JUDGE = 150
# If every suspect is below this p-value, ten times as many are needed.
_BORDERLINE = 0.03


def irrelevant(study: Study) -> Finding | None:
    """Find columns that go neither with the target nor with a column that does."""
    if study.target is None:
        return None
    if study.schema.layout == "sequences":
        raise CannotCheck("sequences have no columns")
    if study.count < _FEWEST_ROWS:
        raise CannotCheck(f"it needs at least {_FEWEST_ROWS} rows")
    if (size := min(_ROWS, _VALUES // study.dim)) < min(study.count, 2 * _FEWEST_ROWS):
        raise CannotCheck(f"{study.dim:,} columns are too many to test one by one")
    chosen = _rows(study.target, size)
    values = dense(to_floats(study.rows[chosen]))
    targets = _targets(study.target, chosen)
    if not targets.size:
        raise CannotCheck("y never varies")
    ranks = standardised(rankdata(values, axis=0, nan_policy="omit"))
    p = _evidence(values, ranks, targets)
    useful, errors = p < _USEFUL, _errors(ranks, targets)
    if study.dim <= _TRIED_IN_TURN:
        useful = _with_helpful_columns(ranks, targets, useful, errors)
    # A column that goes with a useful one may serve to correct it.
    related = association.correlation(ranks, ranks[:, useful]) < _USEFUL
    unusual = (ranks != np.median(ranks, axis=0)).sum(axis=0)
    suspect = ~useful & ~related & (unusual >= _FEWEST_UNUSUAL)
    if not suspect.any():
        return None
    left = _errors(ranks[:, ~suspect], targets)
    # Effects that are each too weak to prove may still show together, or when they are dropped.
    if association.joint_trend(ranks[:, suspect], targets) < _USEFUL or _gain(errors, left) < -1:
        return None
    is_borderline = p[suspect].max() < _BORDERLINE
    if len(chosen) < _ROWS_TO_JUDGE * left.mean() * (10 if is_borderline else 1):
        raise CannotCheck(f"{len(chosen):,} rows are too few to tell weak columns from useless")
    names = study.names(np.flatnonzero(suspect))
    if useful.any():
        subject = "Columns {} show" if names[1:] else "Column {} shows"
        problem = (
            f"{subject.format(listed(names))} no sign of saying anything about y, alone or with "
            "other columns, and can only add noise to the distances."
        )
        advice = f"Drop {'them' if names[1:] else 'it'}, if cross-validation agrees."
    else:
        problem = "No column shows any sign of saying anything about y, alone or with others."
        advice = "Check that the rows of X and y are in the same order, or find better columns."
    return Finding("irrelevant", problem, advice, len(names) / study.dim, names)


def _rows(target: Target, size: int) -> Ints:
    """Choose rows in random order, as evenly among the classes as their sizes allow."""
    count = len(target.values)
    if count <= size or len(target.classes) != 1:
        chosen = sample(count, size)
    else:
        codes = target.values[:, 0]
        # The largest keys are a sample without replacement, weighted against large classes.
        keys = np.log(np.random.default_rng(0).random(count)) * np.bincount(codes)[codes]
        chosen = np.sort(np.argpartition(-keys, size)[:size])
    # Tied neighbours go by row number, which must not give away sorted targets.
    return np.random.default_rng(0).permutation(chosen)


def _targets(target: Target, rows: Ints) -> Floats:
    """Return a few columns of numbers that stand for y."""
    values, rng = target.values[rows], np.random.default_rng(0)
    if target.classes:
        parts = []
        for codes, count in zip(values.T, map(len, target.classes), strict=True):
            points = np.eye(count) if count <= _TARGETS else rng.normal(size=(count, _TARGETS))
            parts.append(points[codes, int(count == 2) :])
        values = np.hstack(parts)
    if values.shape[1] > _TARGETS:
        values = values @ rng.normal(size=(values.shape[1], _TARGETS))
    if not target.classes:  # ranks are safe from outliers, and a linear fit needs the values
        values = np.hstack([rankdata(values, axis=0), values])
    values = standardised(values)
    return values[:, values.any(axis=0)]


def _evidence(values: Floats, ranks: Floats, targets: Floats) -> Floats:
    """Return each column's smallest p-value in any test."""
    p, left = association.linear(standardised(values), targets)
    curved = association.linear(standardised(np.hstack([ranks, ranks**2])), targets)[0]
    both = np.hstack([targets, left])
    tests = [
        p,
        2 * curved.reshape(2, -1).min(axis=0),
        association.correlation(ranks, targets),
        association.correlation(standardised(np.isnan(values) * 1.0), targets),
        association.binned_means(ranks, both),
        association.interactions(ranks, both),
        association.neighbor_differences(ranks, targets),
    ]
    least: Floats = np.min(tests, axis=0)
    return least


def _with_helpful_columns(ranks: Floats, targets: Floats, useful: Flags, errors: Floats) -> Flags:
    """Add to the useful columns those that make neighbours predict better."""
    useful, doubtful = useful.copy(), np.flatnonzero(~useful)
    for at in doubtful:
        useful[at] = _gain(errors, _errors(np.delete(ranks, at, axis=1), targets)) < -3
    known = np.flatnonzero(useful).tolist()
    before = _errors(ranks[:, known], targets)
    # Noise makes neighbours worse, so a small gain is telling. Pairs are many, and need more.
    size, enough = (1, 1) if known else (2, 3)
    for added in map(list, itertools.combinations(np.flatnonzero(~useful), size)):
        useful[added] |= _gain(before, _errors(ranks[:, known + added], targets)) > enough
    return useful


def _errors(ranks: Floats, targets: Floats) -> Floats:
    """Return each row's squared error when its neighbours, or with no columns all rows, predict."""
    predicted = targets[association.neighbors(ranks)].mean(axis=1) if ranks.any() else 0
    errors: Floats = ((targets - predicted) ** 2).mean(axis=1)
    return errors


def _gain(before: Floats, after: Floats) -> float:
    """Return by how many standard errors the mean error falls."""
    falls = before - after
    return float(falls.mean() / (falls.std() + 1e-12) * np.sqrt(len(falls)))
