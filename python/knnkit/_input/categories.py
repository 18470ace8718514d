"""Columns of categories as numbers, equal exactly where the categories are."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

from .table import Array

# A category's code is its place in the dict. Codes never change, so the dict may grow while other
# threads read it.
Vocabulary: TypeAlias = dict[Hashable, int]


def _plain(category: Any) -> Hashable:
    """Return a value that a file can hold."""
    category = category.item() if isinstance(category, np.generic) else category
    if isinstance(category, bytes):
        return category.decode("latin-1")
    return category if isinstance(category, str | int | float) else str(category)


def encode(column: Array, vocabulary: Vocabulary, *, grow: bool) -> Array:
    """Return the codes, with NaN for missing values and one spare code for all unseen ones."""
    items = column.tolist()
    codes: dict[Any, float] = {}
    for item in dict.fromkeys(items):
        if item is None or item != item:
            codes[item] = np.nan
        elif grow:
            codes[item] = vocabulary.setdefault(_plain(item), len(vocabulary))
        else:
            codes[item] = vocabulary.get(_plain(item), len(vocabulary))
    coded = np.fromiter(map(codes.__getitem__, items), np.float64, len(items))
    fits_bytes = all(code < 256 for code in codes.values())
    return coded.astype(np.uint8) if fits_bytes else coded


def decode(codes: Array, vocabulary: Vocabulary) -> Array:
    """Return the categories of stored rows."""
    categories = np.array([*vocabulary, None], dtype=object)
    return categories[np.nan_to_num(codes.astype(np.float64), nan=-1).astype(np.intp)]
