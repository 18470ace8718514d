"""Running every check."""

from collections.abc import Mapping
from typing import Any

from .. import plugins
from .._messages import unknown, whole_number
from ..estimators.metric import described, is_precomputed
from ..metrics import Choice
from .columns import dates, identifiers, spellings, text, unusable
from .distances import concentration, scale, ties
from .labels import conflicts, imbalance
from .relevance import irrelevant
from .report import CannotCheck, Diagnosis, Finding
from .study import Study
from .survey import Survey
from .target import TASKS, Target

_COLUMN_CHECKS = (unusable, text, spellings, dates, identifiers)
_ROW_CHECKS = (scale, concentration, irrelevant, conflicts, imbalance, ties)


def diagnose(
    X: object,
    y: object = None,
    metric: Any = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    *,
    scale: str | None = None,
    k: int = 5,
    task: str | None = None,
) -> Diagnosis:
    """Look for what defeats nearest neighbours, and say what to do about it.

    It lists the columns that the metric cannot take, and those that hold numbers read as text,
    dates, row ids or unique names. It looks for columns whose scale dominates, distances that
    concentrate and frequent ties. With `y`, it also looks for columns that say nothing about it,
    duplicate rows with conflicting targets and imbalanced classes. Large data is sampled, the same
    way every time.

    Parameters
    ----------
    X : array_like
        Anything that `Index` takes, or a table with columns that it would refuse.
    y : array_like of shape (rows,) or (rows, outputs), optional
        The labels or targets to be predicted.
    metric, metric_params
        As for `Index`.
    scale : {"standard", "minmax", "robust"}, optional
        Examine the rows as an estimator with this ``scale`` would see them.
    k : int
        The number of neighbours at which ties are counted.
    task : {"classification", "regression"}, optional
        How to read `y`. By default, text and whole numbers that often repeat are classes.

    Returns
    -------
    Diagnosis

    Examples
    --------
    >>> import knnkit
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> knnkit.diagnose(X, y)["scale"].columns
    ['proline']
    >>> knnkit.diagnose(X, y, scale="standard")
    178 rows of 13 columns, metric 'euclidean', classification: no problems found
    """
    if is_precomputed(metric):
        raise ValueError("diagnose needs rows, and metric='precomputed' has only their distances")
    if task not in (None, *TASKS):
        raise ValueError(unknown("task", task, TASKS))
    choice = Choice.of(*described(metric, metric_params), plugins.find_metric)
    k, survey = whole_number(k, "k"), Survey(X, choice.accepts)
    count, dim = survey.table.shape
    target = None if y is None else Target.of(y, count, task)
    findings = [check(survey) for check in _COLUMN_CHECKS]
    more, skipped = _check_rows(survey, target, choice, scale, k)
    task = target.task if target else None
    sizes = (count, "row"), (dim, "column")
    rows, columns = (f"{n:,} {noun}{'s' * (n != 1)}" for n, noun in sizes)
    subject = f"{rows} of {columns}, {choice.metric.label}, {task or 'no y'}"
    return Diagnosis(subject, task, tuple(filter(None, findings + more)), skipped)


def _check_rows(
    survey: Survey, target: Target | None, choice: Choice, scale: str | None, k: int
) -> tuple[list[Finding | None], dict[str, str]]:
    """Return the findings on the usable columns, and why any check could not be made."""
    # Parameters and a domain may refer to the columns that would be left out.
    needs_all = choice.params or choice.variant.check
    if survey.unusable and (needs_all or len(survey.unusable) == len(survey.names)):
        reason = "the unusable columns must be dealt with first"
        return [], {check.__name__: reason for check in _ROW_CHECKS}
    study = Study(survey, target, choice, scale, k)
    findings, skipped = [], {}
    for check in _ROW_CHECKS:
        try:
            findings.append(check(study))
        except CannotCheck as error:
            skipped[check.__name__] = str(error)
    return findings, skipped
