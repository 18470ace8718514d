"""A schema as fields of a saved index's header, which docs/files.md specifies."""

import operator
from typing import Any

from .._arrays import dtype_named
from .accepts import Accepts
from .categories import Vocabulary
from .schema import Schema
from .times import Time

Header = dict[str, Any]


def describe(schema: Schema) -> Header:
    """Return plain values that JSON can hold."""
    return {
        **{name: getattr(schema, name) for name in ("dim", "layout", "dtype", "names")},
        "from_strings": schema.from_strings,
        "channel_axis": schema.channel_axis,
        "categories": [
            {
                "column": column,
                "codes": vocabulary.codes.copy(),
                "values": vocabulary.categories.copy(),
                "issued": vocabulary.issued,
                "ordered": vocabulary.ordered,
            }
            for column, vocabulary in schema.vocabularies.items()
        ],
        "times": [[column, kind.value] for column, kind in schema.times.items()],
        "order": schema.order,
    }


def restore(header: Header, accepts: Accepts) -> Schema:
    """Undo `describe`, or read the same fields of format 1."""
    if "vocabularies" in header:
        header = _migrated(header)
    dim, layout = header["dim"], header["layout"]
    names, order = (header[name] and tuple(header[name]) for name in ("names", "order"))
    vocabularies = {
        saved["column"]: Vocabulary(
            list(saved["values"]), list(saved["codes"]), saved["issued"], saved["ordered"]
        )
        for saved in header["categories"]
    }
    times = {column: Time(kind) for column, kind in header["times"]}
    intact(layout in ("dense", "bits", "sparse", "sequences"), "its layout is unknown")
    has_columns = layout != "sequences"  # whose names are those of steps
    intact(not (names and has_columns) or len(names) == dim, "its names do not match its columns")
    intact(order is None or sorted(order) == list(range(dim)), "its columns are misplaced")
    intact(all(at in range(dim) for at in (*vocabularies, *times)), "its categories are misplaced")
    for vocabulary in vocabularies.values():
        ends = [-1, *vocabulary.codes, vocabulary.issued]
        intact(all(map(operator.lt, ends, ends[1:])), "its categories' codes are out of order")
    dtype, from_strings = dtype_named(header["dtype"]).name, header["from_strings"]
    form = dim, layout, dtype, names, from_strings, vocabularies, times, order
    return Schema(accepts, *form, channel_axis=bool(header.get("channel_axis")))


def _migrated(header: Header) -> Header:
    """Convert format 1, which lists a column's categories by code, with None for those gone."""
    categories = [
        {
            "column": column,
            "codes": [code for code, value in enumerate(values) if value is not None],
            "values": [value for value in values if value is not None],
            "issued": len(values),
            "ordered": False,
        }
        for column, values in header["vocabularies"]
    ]
    return header | {"categories": categories, "times": [], "order": None}


def intact(condition: bool, problem: str) -> None:
    """Refuse a saved index as damaged, unless the condition holds."""
    if not condition:
        raise ValueError(f"the saved index is damaged: {problem}")
