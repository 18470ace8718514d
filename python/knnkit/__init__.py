"""Exact, fast nearest neighbours, with plugins that run at native speed."""

import importlib
from typing import TYPE_CHECKING, Any

from . import plugins
from ._config import show_config
from ._input import PackedBits
from ._knnkit import __version__
from .hookspecs import hookimpl
from .index import Index, Neighbors, RaggedNeighbors, Step, View, pairwise_distances
from .metrics import Metric, matmul
from .ties import DistanceTies, VoteTies
from .weightings import Weighting

if TYPE_CHECKING:
    from .diagnostics import diagnose
    from .estimators import (
        BallTree,
        KDTree,
        KernelDensity,
        KNeighborsClassifier,
        KNeighborsRegressor,
        KNeighborsSearchCV,
        KNeighborsTransformer,
        KNNImputer,
        LocalOutlierFactor,
        NearestNeighbors,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )

# These import scikit-learn, matplotlib or Dask, so they load on first use.
_LAZY_NAMES = {
    "BallTree": ".estimators",
    "KDTree": ".estimators",
    "KNNImputer": ".estimators",
    "KNeighborsClassifier": ".estimators",
    "KNeighborsRegressor": ".estimators",
    "KNeighborsSearchCV": ".estimators",
    "KNeighborsTransformer": ".estimators",
    "KernelDensity": ".estimators",
    "LocalOutlierFactor": ".estimators",
    "NearestNeighbors": ".estimators",
    "RadiusNeighborsClassifier": ".estimators",
    "RadiusNeighborsRegressor": ".estimators",
    "RadiusNeighborsTransformer": ".estimators",
    "diagnose": ".diagnostics",
    "kneighbors_graph": ".estimators",
    "radius_neighbors_graph": ".estimators",
}
_LAZY_MODULES = ("dask", "plot", "spatial", "testing")

__all__ = [
    "BallTree",
    "DistanceTies",
    "Index",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsSearchCV",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "Metric",
    "NearestNeighbors",
    "Neighbors",
    "PackedBits",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "RaggedNeighbors",
    "Step",
    "View",
    "VoteTies",
    "Weighting",
    "__version__",
    "diagnose",
    "hookimpl",
    "kneighbors_graph",
    "matmul",
    "pairwise_distances",
    "plugins",
    "radius_neighbors_graph",
    "show_config",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_LAZY_NAMES[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    # `help` fetches every name, so a module whose extra may be missing is listed once it is loaded.
    return sorted({*__all__, *globals().keys() & _LAZY_MODULES})
