"""What metrics, weightings and tie policies have in common."""

import dataclasses
import inspect
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

_PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

# For each description that an installed package provides, what `__reduce__` returns: a call that
# finds it again by name. `plugins` fills this in.
ORIGINS: weakref.WeakKeyDictionary["Description", tuple[Any, ...]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Description:
    """An immutable, named piece of behaviour that a hook hands over."""

    kind: ClassVar[str]
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"a {self.kind}'s first argument is its name, not {self.name!r}")

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that it answers to."""
        return (self.name,)

    @property
    def parts(self) -> tuple[object, ...]:
        """The other descriptions that it builds on, or their names."""
        return ()

    @property
    def label(self) -> str:
        """How messages refer to it."""
        return f"{self.kind} {self.name!r}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self in ORIGINS:
            return ORIGINS[self]
        # Functions from a script or a notebook do not exist in the process that unpickles.
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        try:
            return _rebuild, (type(self), *_by_value(fields), self.label)
        except Exception as error:
            raise pickle.PicklingError(
                f"{self.label} cannot be pickled ({error}); publish it through a package's "
                "'knnkit' entry point and ask for it by name, and it will travel by that name"
            ) from error


def _by_value(fields: Mapping[str, object]) -> tuple[bytes, str | None]:
    """Return a pickle and, if it holds bytecode, the Python that this bytecode is for."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        python: str | None = None

        def persistent_id(self, value: object) -> None:
            if isinstance(value, types.CodeType):
                self.python = _PYTHON

    pickler = Pickler(stream := io.BytesIO())
    pickler.dump(fields)
    return stream.getvalue(), pickler.python


def _rebuild(
    cls: type[Description], fields: bytes, python: str | None = None, label: str = ""
) -> Description:
    """Undo `_by_value`. Pickles refer to this function by name."""
    if python not in (None, _PYTHON):  # another version's bytecode crashes the interpreter
        raise pickle.UnpicklingError(
            f"{label} was pickled with its code under {python}, and this is {_PYTHON}. Load it "
            f"under {python}, or move its functions to a module that both can import, and fit again"
        )
    return cls(**pickle.loads(fields))


@dataclasses.dataclass(frozen=True)
class Keywords:
    """The parameters that a plugin's function takes after its data."""

    REQUIRED: ClassVar[object] = inspect.Parameter.empty

    defaults: Mapping[str, Any]
    takes_any: bool

    @classmethod
    def of(cls, function: Callable[..., Any], skip: int) -> "Keywords":
        """Read them from the signature, after `skip` positional parameters."""
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # a built-in function may have no signature
            return cls({}, True)
        named = [p for p in parameters[skip:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return cls({p.name: p.default for p in named}, takes_any)

    def pick(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of `params` that the function takes."""
        return {k: v for k, v in params.items() if self.takes_any or k in self.defaults}

    def missing(self, params: Mapping[str, Any]) -> list[str]:
        """Return the required parameters that `params` lacks."""
        required = (k for k, v in self.defaults.items() if v is self.REQUIRED)
        return [name for name in required if name not in params]
