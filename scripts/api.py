"""Print docs/api.md, from the docstrings of the public names."""

import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

import knnkit

MODULES = ("spatial", "plugins", "plot", "testing", "dask")


def signature(name: str, item: Any) -> str:
    """Return a call with its defaults, and without annotations."""
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name != "self"
    ]
    return name + re.sub(r"<function .*? at 0x\w+>", "...", str(inspect.Signature(plain)))


def markdown(docstring: str) -> Iterator[str]:
    """Turn numpydoc's sections into lists and code blocks."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        elif title == "Notes":
            yield body.strip()
        else:
            entries = re.findall(r"^(\S.*)\n?((?:^ +.*\n?)*)", body, re.MULTILINE)
            lines = (f"- `{head}` {' '.join(text.split())}".rstrip() for head, text in entries)
            yield f"*{title}*\n\n" + "\n".join(lines)


def public_names() -> Iterator[tuple[str, Any]]:
    """List the public classes and functions."""
    names = {name: getattr(knnkit, name) for name in knnkit.__all__}
    for module in MODULES:
        loaded = getattr(knnkit, module)
        names |= {f"{module}.{name}": getattr(loaded, name) for name in loaded.__all__}
    for name, item in names.items():
        if inspect.isclass(item) or inspect.isfunction(item):
            yield name, item


def members(item: Any) -> Iterator[tuple[str, Any]]:
    """List the public methods and properties that knnkit gives a class, as plain functions."""
    for member in sorted(dir(item)) if inspect.isclass(item) else ():
        value = inspect.getattr_static(item, member)
        # The function inside a property, a cached property or scikit-learn's `available_if`.
        inner = [getattr(value, name) for name in ("fget", "func", "fn") if hasattr(value, name)]
        function = inspect.unwrap(inner[0] if inner else value)
        ours = inspect.isfunction(function) and function.__module__.startswith("knnkit")
        if ours and not member.startswith("_"):
            yield member, function


def is_property(item: type, member: str) -> bool:
    """Tell a property from a method."""
    return not callable(getattr(item, member))


def describe(name: str, item: Any, seen: dict[Any, str]) -> Iterator[str]:
    """Describe a function, or a class and its members. `seen` has those described before."""
    yield f"## {name}"
    yield f"`{signature(name, item)}`" if has_constructor(item) else ""
    yield from markdown(inspect.getdoc(item) or "")
    shared = []
    for member, function in members(item):
        if function in seen:
            shared.append(f"`{seen[function]}`")
            continue
        seen[function] = f"{name}.{member}"
        yield f"### {name}.{member}"
        yield "" if is_property(item, member) else f"`{signature(member, getattr(item, member))}`"
        yield from markdown(inspect.getdoc(function) or "")
    if shared:
        yield f"It also has {', '.join(shared)}."


def has_constructor(item: Any) -> bool:
    """Tell what users call from the classes whose instances they are only given."""
    given = (knnkit.Metric, knnkit.View, knnkit.Neighbors, knnkit.RaggedNeighbors, knnkit.Step)
    return item not in given and not (inspect.isclass(item) and issubclass(item, Warning))


def main() -> None:
    """Print the page."""
    parts, seen = ["# API reference", "`scripts/api.py` makes this page from the docstrings."], {}
    for name, item in public_names():
        parts += describe(name, item, seen)
    sys.stdout.buffer.write("\n\n".join(filter(None, parts)).encode() + b"\n")


if __name__ == "__main__":
    main()
