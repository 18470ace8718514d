"""Checks on the distances: what decides them, and whether they tell rows apart."""

import numpy as np

from .._arrays import Floats, Ints
from .._input import Matrix, dense, is_sparse, to_floats
from ..index import pairwise_distances
from .report import CannotCheck, Finding, listed
from .study import Study, sample

# A column is wide if its steps are this many times the other columns'.
_WIDE = 5
# The nearest row's distance over an average row's. Noise reaches this at about 70 columns.
_CONCENTRATED = 0.75
# The share of rows with a tie that counts as frequent.
_FREQUENT = 0.25
# With fewer rows, the nearest is far in any number of dimensions.
_FEWEST_ROWS = 30
# The rows on which columns are measured, and the values that they may hold in all.
_MEASURED_ROWS, _MEASURED_VALUES = 2000, 1 << 21
# The rows that stand for all others when distances are compared.
_COMPARED_ROWS = 100


def scale(study: Study) -> Finding | None:
    """Find a few columns whose units decide the distances."""
    metric = study.choice.variant
    # Categories and bits have no units, and a metric with a domain cannot take scaled rows.
    if study.scale or metric.categorical or metric.check or study.schema.accepts.bits != "never":
        return None
    if study.schema.layout == "sequences":
        raise CannotCheck("sequences have no columns")
    size = _MEASURED_ROWS if is_sparse(study.rows) else _MEASURED_VALUES // study.dim + 20
    rows = to_floats(study.rows[sample(study.count, min(size, _MEASURED_ROWS))])
    steps, squares = _steps(rows)
    order = np.argsort(-steps, kind="stable")[: np.count_nonzero(steps)]
    shares = squares[order].cumsum() / (squares.sum() or 1)
    # The typical column among those after the first 1, 2, ...; of two, the narrower.
    counts = np.arange(1, min(max(len(order) // 2, 10) + 1, len(order)))
    typical = order[(counts + len(order)) // 2]
    dominate = (shares[counts - 1] >= 0.5) & (steps[order[counts - 1]] >= _WIDE * steps[typical])
    if not dominate.any():
        return None
    usual = typical[dominate.argmax()]
    wide = order[steps[order] >= _WIDE * steps[usual]][: np.searchsorted(shares, 0.95) + 1]
    if not _matters_to_metric(study, rows, wide[0], usual):
        return None
    names, share = study.names(wide), float(shares[len(wide) - 1])
    subject = "Columns {} dominate" if names[1:] else "Column {} dominates"
    return Finding(
        "scale",
        f"{subject.format(listed(names))} the distances, with {share:.1%} of the variance and "
        f"differences {'up to ' * (len(wide) > 1)}{steps[wide[0]] / steps[usual]:,.0f} times a "
        "typical column's.",
        "Unless the columns share a unit and that is what you want, pass scale='standard' to the "
        "estimator, or scale='robust' if there are outliers.",
        share,
        names,
    )


def _steps(rows: Matrix) -> tuple[Floats, Floats]:
    """Return by how much each column differs between rows where it does, and its sum of squares.

    Unlike a standard deviation, that does not make a rare word or a one-hot column look narrow.
    """
    count, rng = rows.shape[0], np.random.default_rng(0)
    pairs = rng.integers(count, size=(2, min(count * 10, max(count, 1000))))
    gaps = rows[pairs[0]] / 2 - rows[pairs[1]] / 2
    gaps = gaps if is_sparse(gaps) else np.nan_to_num(gaps)
    gaps = gaps / (abs(gaps).max() or 1)
    squares = (gaps * gaps).sum(axis=0) + 1e-300 * (differ := (gaps != 0).sum(axis=0))
    return np.sqrt(squares / differ.clip(1)), squares


def _matters_to_metric(study: Study, rows: Matrix, wide: int, usual: int) -> bool:
    """Tell whether the metric and its parameters leave a wide column its weight."""
    size = min(_COMPARED_ROWS, _MEASURED_VALUES // study.dim + 10)
    rows = dense(rows[sample(rows.shape[0], size)])

    def distances(queries: Floats, stored: Floats) -> Floats:
        found = pairwise_distances(queries, stored, study.choice.metric, study.params)
        return np.nan_to_num(found, posinf=0)

    def effect(column: int) -> float:
        mixed = rows.copy()
        mixed[:, column] = np.random.default_rng(0).permutation(rows[:, column])
        return float(abs(distances(mixed, rows) - before).mean())

    before, halved = distances(rows, rows), rows / np.where(np.arange(study.dim) == wide, 2, 1)
    ignores_units = np.allclose(distances(halved, halved), before, 1e-6, 0)
    return not ignores_units and effect(wide) > 3 * effect(usual)


def concentration(study: Study) -> Finding | None:
    """Find that the nearest row is hardly nearer than any other."""
    if study.count < _FEWEST_ROWS:
        raise CannotCheck(f"it needs at least {_FEWEST_ROWS} rows")
    nearest, others = study.nearest.distances, np.zeros(len(study.index), np.bool_)
    if study.schema.layout == "sequences":
        raise CannotCheck("sequences have no dimensions to reduce")
    if study.choice.declares("allow_negative", study.choice.params) or nearest.min() < 0:
        raise CannotCheck("this metric's distances can be negative")
    others[sample(len(others), _COMPARED_ROWS, seed=1)] = True
    far = study.search(study.queries, others.sum() - 1, others).distances
    average = np.ma.masked_invalid(far / far.shape[1]).sum(axis=1).filled(0)
    # A copy of a row says nothing about the space around it, so take the nearest that differs.
    first = nearest[np.arange(len(nearest)), (nearest > 0).argmax(axis=1)]
    ratios = np.divide(first, average, out=np.zeros(len(first)), where=average > 0)
    if (ratio := float(np.median(ratios))) < _CONCENTRATED:
        return None
    reducer = "TruncatedSVD" if is_sparse(study.rows) else "PCA"
    return Finding(
        "concentration",
        f"Distances concentrate in these {study.dim:,} dimensions: a row's nearest neighbour is "
        f"typically {ratio:.0%} as far away as an average row, so being nearest means little.",
        f"Use fewer dimensions: select columns, or put {reducer} in a Pipeline and cross-validate "
        "the number of components.",
        ratio,
    )


def ties(study: Study) -> Finding | None:
    """Find that a tie policy, and not the data, often has the last word."""
    (distances, indices), k, target = study.nearest, study.k, study.target
    at_distance = float((distances[:, -2] == distances[:, -1]).mean())
    in_vote = 0.0
    if target and target.classes:
        labels = target.values[study.searched[indices[:, :k]]]
        in_vote = max(_tied_votes(output) for output in np.moveaxis(labels, 2, 0))
    problems, advice = [], []
    if at_distance >= _FREQUENT:
        problems.append(
            f"{at_distance:.0%} of rows have a distance tie for the last of their {k} neighbours, "
            "which the order of the training rows then decides."
        )
        advice.append("Pass distance_ties='all', so that every tied row takes part.")
    if in_vote >= _FREQUENT:
        problems.append(
            f"{in_vote:.0%} of votes among {k} neighbours are ties, which the smallest label wins."
        )
        advice.append("Pass weights='distance' or vote_ties='nearest', or try another k.")
    if not problems:
        return None
    return Finding("ties", " ".join(problems), " ".join(advice), max(at_distance, in_vote))


def _tied_votes(labels: Ints) -> float:
    """Return the share of queries whose neighbours' labels have no single most frequent one."""
    totals = (np.unique(votes, return_counts=True)[1] for votes in labels)
    return float(np.mean([(counts == counts.max()).sum() > 1 for counts in totals]))
