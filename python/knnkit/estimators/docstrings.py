"""The descriptions of parameters and attributes that several estimators share."""

import inspect
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)

# For each parameter, its type on the first line and then its description.
_PARAMETERS = {
    "n_neighbors": """int, default=5
    How many of the nearest training rows are a query's neighbours.""",
    "radius": """float, default=1.0
    The greatest distance of a neighbour. Rows at exactly this distance count.""",
    "algorithm": """{"auto", "brute", "kd_tree", "ball_tree", "ivf", "lsh"}, default="auto"
    As for `Index`, but a tree that cannot be used gives a warning and a scan.""",
    "leaf_size": """int
    Accepted as in scikit-learn, and not used.""",
    "metric": """str, Metric, DistanceMetric or callable, default="minkowski"
    As for `Index`. With ``"precomputed"``, X holds distances to the training rows, and in a
    sparse X only the stored entries are neighbours.""",
    "p": """float, default=2
    The order of ``"minkowski"``.""",
    "metric_params": """dict, optional
    The metric's parameters.""",
    "n_jobs": """int, optional
    Threads; by default every core.""",
    "scale": """{"standard", "minmax", "robust"}, optional
    Scale the columns as scikit-learn's scaler would, fitted on the training rows.""",
    "recall": """float, optional
    For ``"ivf"`` and ``"lsh"``: the share of the true neighbours to find, by default 0.95.""",
    "random_state": """int, default=0
    The seed of an approximate index and of random ties.""",
    "weights": """str, Weighting or callable, default="uniform"
    ``"uniform"``; ``"distance"``, where exact matches take all the weight; ``"gaussian"``; a
    plugin; or a function from a table of distances to weights.""",
    "weight_params": """dict, optional
    ``epsilon`` for ``"distance"``, which gives ``1 / (distance + epsilon)``, or ``sigma`` for
    ``"gaussian"``, by default the distance of the query's furthest neighbour.""",
    "distance_ties": """str or DistanceTies, default="first"
    Who takes the k-th place among rows at the same distance: ``"first"`` (the lowest rows),
    ``"last"``, ``"all"``, ``"random"``, or a plugin.""",
    "max_distance": """float, optional
    Rows beyond this distance take no part in a prediction.""",
    "vote_ties": """str or VoteTies, default="smallest"
    Which class wins a tied vote: the ``"smallest"`` or ``"largest"`` label, the one with the
    ``"nearest"`` member, the most frequent in training (``"prior"``), a ``"random"`` one,
    none (``"abstain"``), or a plugin's choice.""",
    "class_weight": """"balanced" or dict, optional
    Multiplies each class's votes. ``"balanced"`` is the inverse of its frequency.""",
    "cost": """array_like of shape (classes, classes), optional
    ``cost[true, predicted]`` in the order of `classes_`. Predicts the least expected cost.""",
    "outlier_label": """label or "most_frequent", optional
    The prediction for a query with no neighbour, no weight or an abstention, which is otherwise
    an error. It may be of another type than the labels. With several outputs, this and the
    two parameters before it may be lists with an entry for each.""",
    "aggregate": """{"mean", "median"}, default="mean"
    How the neighbours' targets are combined. Both take the weights into account.""",
    "mode": """{"distance", "connectivity"}, default="distance"
    Whether an entry of the graph is the distance or 1.""",
}

_ATTRIBUTES = """\
index_ : Index
    The training rows, scaled if `center_` is set.
scale_, center_ : ndarray or None
    What ``scale`` divides each column by, and what it subtracts first. A Minkowski metric
    scales differences instead of rows, and needs no centre.
n_features_in_, feature_names_in_, n_samples_fit_
    As in scikit-learn."""
_METRIC_ATTRIBUTES = """\
effective_metric_, effective_metric_params_
    As in scikit-learn."""


def documented(attributes: str = "", **particular: str) -> Callable[[T], T]:
    """Replace ``{parameters and attributes}`` in a class's docstring, in the signature's order.

    `attributes` come before the shared ones. `particular` describes the other parameters.
    """

    def fill(cls: T) -> T:
        known = _PARAMETERS | particular
        lines = ["Parameters", "----------"]
        for name in inspect.signature(cls).parameters:
            kind, *description = known[name].splitlines()
            lines += [f"{name} : {kind}", *(f"    {line.strip()}" for line in description)]
        lines += ["", "Attributes", "----------", *inspect.cleandoc(attributes).splitlines()]
        lines += [_ATTRIBUTES, _METRIC_ATTRIBUTES] if hasattr(cls, "p") else [_ATTRIBUTES]
        sections = "\n".join(lines)
        template = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = template.replace("{parameters and attributes}", sections)
        return cls

    return fill
