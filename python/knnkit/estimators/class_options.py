"""A classifier's ``class_weight``, ``cost`` and ``outlier_label``, for one output."""

import math
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from .._arrays import Array, Floats, Ints
from .._input import is_frame
from .._messages import unknown
from .targets import has_common_type, objects

# Factors within this many powers of two of 1 are used as they are.
_SAFE_EXPONENT = 300


def per_output(value: Any, name: str, outputs: int, is_list: bool) -> list[Any]:
    """Return a parameter's value for each output, whether it gave one for each or one for all."""
    if not is_list:
        return [value] * outputs
    if len(value) != outputs:
        raise ValueError(
            f"The length of {name}, {len(value)}, is inconsistent with the {outputs} outputs of y"
        )
    return list(value)


def class_weights(class_weight: object, classes: Array, counts: Ints) -> Floats | None:
    """Return the factor on each class's votes."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(unknown("class_weight", class_weight, ["balanced"]))
        return counts.sum() / (len(counts) * counts)  # type: ignore[no-any-return]
    if not isinstance(class_weight, Mapping):
        raise TypeError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    labels = objects(classes).tolist()
    if classes.dtype.kind in "Mm":  # before NumPy 2.2, equal times of two types hash differently
        times = objects(np.array(list(class_weight), classes.dtype))
        class_weight = dict(zip(times, class_weight.values(), strict=True))
    # As in scikit-learn, a dict that covers every class may name more: a fold can lack a class.
    if (extra := class_weight.keys() - set(labels)) and set(labels) - class_weight.keys():
        raise ValueError(f"class_weight names {list(extra)}, not among the classes {labels}")
    factors = np.array([class_weight.get(label, 1) for label in labels])
    if factors.dtype.kind not in "fiu" or not ((factors >= 0) & (factors < np.inf)).all():
        raise ValueError(f"class_weight must hold finite numbers of 0 or more: {class_weight}")
    return _in_range(factors.astype(np.float64))


def lists_matrices(cost: object) -> bool:
    """Tell a list of cost matrices from one matrix, which may be a list too."""
    return isinstance(cost, list | tuple | np.ndarray) and any(np.ndim(item) != 1 for item in cost)


def costs(cost: Any, classes: Array) -> Floats | None:
    """Return the matrix ``cost[true, predicted]``."""
    if cost is None:
        return None
    size, labels = len(classes), objects(classes).tolist()
    expected = f"cost must be a {size} x {size} matrix, cost[true, predicted] for {labels}"
    if hasattr(type(cost), "loc") and all(set(axis) >= set(labels) for axis in cost.axes):
        cost = cost.reindex(index=labels, columns=labels)  # pandas: the labels give the order
    elif is_frame(cost):
        names = [*map(str, labels)]
        for axis in cost.axes if hasattr(type(cost), "loc") else [nw.from_native(cost).columns]:
            if (given := [*map(str, axis)]) != names and sorted(given) == sorted(names):
                raise ValueError(
                    f"{expected}, but has labels in the order {given}; reorder it, or label both "
                    "its rows and its columns with the classes"
                )
    try:
        matrix = np.asarray(cost, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{expected}, not {cost!r}") from None
    if matrix.shape != (size, size):
        raise ValueError(f"{expected}, but has shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{expected}, but holds NaN or infinity")
    return _in_range(matrix)


def _in_range(factors: Floats) -> Floats:
    """Rescale factors so large or small that their products with votes would not fit a float."""
    exponent = math.frexp(abs(factors).max())[1]
    return np.ldexp(factors, -exponent) if abs(exponent) > _SAFE_EXPONENT else factors


def outlier(label: Any, classes: Array, counts: Ints) -> Any:
    """Return what to predict when there is no decision."""
    if isinstance(label, str) and label == "most_frequent":
        return classes[counts.argmax()]
    if np.ndim(label):
        raise TypeError(f"outlier_label is supposed to be a scalar for each output, not {label!r}")
    return label


def with_outlier(classes: Array, label: object) -> Array:
    """Return the classes and then the label, in a type that changes neither."""
    parts = [classes, np.array([label])]
    if has_common_type(parts, "iuf"):
        return np.concatenate(parts)
    return np.fromiter([*objects(classes), label], object, len(classes) + 1)
