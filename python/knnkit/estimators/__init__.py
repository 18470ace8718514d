"""scikit-learn's neighbour estimators, on knnkit's search. Nothing else imports scikit-learn."""

from .classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from .curve import ErrorCurve
from .explanation import Explanation, QueryExplanation
from .regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from .search_cv import KNeighborsSearchCV
from .unsupervised import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer

__all__ = [
    "ErrorCurve",
    "Explanation",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsSearchCV",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "QueryExplanation",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
]
