"""Whatever users can call describes its parameters in order, and has an example."""

import inspect
import runpy
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

api = runpy.run_path(str(Path(__file__).parents[1] / "scripts/api.py"))


def callables():
    """Name each public function, constructor and method once."""
    found = {}
    for name, item in api["public_names"]():
        if api["has_constructor"](item):
            found.setdefault(item, name)
        for member, function in api["members"](item):
            if not api["is_property"](item, member):
                found.setdefault(function, f"{name}.{member}")
    return [pytest.param(item, id=name) for item, name in found.items()]


@pytest.mark.parametrize("item", callables())
def test_docstring(item):
    doc = NumpyDocString(inspect.getdoc(item) or "")
    described = [
        name.strip("* ")
        for entry in doc["Parameters"]
        if entry.desc
        for name in entry.name.split(",")
    ]
    taken = [name for name in inspect.signature(item).parameters if name not in ("self", "cls")]
    problems = {
        "no summary": not any(doc["Summary"]),
        f"describes {described}, but takes {taken}": described != taken,
        "no example": not any(line.startswith(">>>") for line in doc["Examples"]),
    }
    assert [problem for problem, found in problems.items() if found] == []
