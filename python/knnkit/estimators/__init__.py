"""scikit-learn's neighbour estimators, on knnkit's search. Nothing else imports scikit-learn."""

from .classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from .curve import ErrorCurve
from .density import KernelDensity
from .explanation import Explanation, QueryExplanation
from .graphs import kneighbors_graph, radius_neighbors_graph
from .imputer import KNNImputer
from .outliers import LocalOutlierFactor
from .regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from .search_cv import KNeighborsSearchCV
from .trees import BallTree, KDTree
from .unsupervised import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer

__all__ = [
    "BallTree",
    "ErrorCurve",
    "Explanation",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsSearchCV",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "QueryExplanation",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
