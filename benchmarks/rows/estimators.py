"""The estimators beside scikit-learn's, from fit to prediction."""

import importlib
from functools import partial

import data
import numpy as np
from harness import Row

PEERS = {
    "sklearn": ("sklearn.neighbors", {}),
    "sklearn n_jobs=-1": ("sklearn.neighbors", {"n_jobs": -1}),
}
LIBRARIES = {"knnkit": ("knnkit", {}), **PEERS}


def make(library, name, **params):
    module, options = LIBRARIES[library]
    return getattr(importlib.import_module(module), name)(**options, **params)


def bundled(name, queries):
    """One of scikit-learn's data sets, with a little noise so that no distances tie."""
    X, y = getattr(importlib.import_module("sklearn.datasets"), f"load_{name}")(return_X_y=True)
    X = X + np.random.default_rng(0).normal(0, 1e-3, X.shape)
    (X, Q), (y, _) = data.hold_out(X, queries), data.hold_out(y, queries)
    return X, y, Q


def cube():
    X, Q = data.uniform(100_000, 3, 20_000)
    return X, (X.sum(axis=1) * 2).astype(int), Q


def fashion(queries=2000, rows=None):
    X, Q = data.fashion()
    return X[:rows], data.fashion_labels()[0][:rows], Q[:queries]


def as_frames(rows, library):
    X, y, Q = rows()
    frames = importlib.import_module(library)
    X, Q = (frames.DataFrame({f"x{at}": c for at, c in enumerate(part.T)}) for part in (X, Q))
    return X, frames.Series(y), Q


def fit_and_ask(library, name, radius, X, y, Q):
    params = {"radius": radius} if "Radius" in name else {}
    if name == "RadiusNeighborsClassifier":
        params["outlier_label"] = "most_frequent"
    if "Regressor" in name:
        y = y * 1.0  # with integers, scikit-learn warns in every call that it cannot store NaN

    def call():
        model = make(library, name, **params).fit(X, y)
        if name == "NearestNeighbors":
            return model.kneighbors(Q)[0]
        return np.diff(model.transform(Q).indptr) if "Transformer" in name else model.predict(Q)

    return call


def same_predictions(ours, theirs):
    """A regressor predicts NaN for a query without neighbours."""
    return np.mean(np.isclose(ours, theirs, rtol=1e-3, equal_nan=True))


def one_row(library, X, y, Q):
    return partial(make(library, "KNeighborsClassifier").fit(X, y).predict, Q[:1])


def choose_k(library, X, y, _):
    from sklearn.model_selection import GridSearchCV

    grid = {"n_neighbors": range(1, 31, 2), "weights": ["uniform", "distance"]}
    model = make(library.split()[0], "KNeighborsClassifier")
    if library == "knnkit":
        search = make(library, "KNeighborsSearchCV", estimator=model, param_grid=grid)
    else:
        search = GridSearchCV(model, grid)
    return lambda: search.fit(X, y).cv_results_["mean_test_score"]


def few_rows():
    X, Q = data.uniform(30, 4, 1_000_000)
    return X, np.arange(30) % 3, Q


def asking(name, method, **params):
    def build(X, y, Q):
        ask = getattr(make("knnkit", name, **params).fit(X, y), method)
        return (lambda: ask(Q)[0]) if method == "kneighbors" else partial(ask, Q)

    return build


def paper(metric, weights, published):
    """Table 3 of Xiao, Rasul and Vollgraf (2017). The data was revised since, so allow 0.01."""

    def classify(X, Q):
        model = make("knnkit", "KNeighborsClassifier", metric=metric, weights=weights)
        model.set_params(scale="standard")
        return lambda: model.fit(X, data.fashion_labels()[0]).predict(Q)

    def closeness(ours, _):
        accuracy = np.mean(ours == data.fashion_labels()[1])
        print(f"Accuracy under {metric}: {accuracy:.4f}; published: {published}")
        return 1 - abs(accuracy - published)

    name = f"estimators/published accuracy, Fashion-MNIST, {metric}, {weights} weights"
    return Row(name, data.fashion_pixels, {"knnkit": classify}, agreement=closeness)


ESTIMATORS = [
    f"{kind}Neighbors{task}"
    for kind in ("K", "Radius")
    for task in ("Classifier", "Regressor", "Transformer")
] + ["NearestNeighbors"]
# Each with a radius that takes in some tens of rows.
SETS = {
    "iris": (partial(bundled, "iris", 50), 1.0),
    "digits": (partial(bundled, "digits", 450), 27.0),
    "uniform 100k x 3": (cube, 0.04),
    "Fashion-MNIST": (fashion, 13.0),
}
FORMS = {
    "arrays": lambda rows: rows(),
    "pandas": partial(as_frames, library="pandas"),
    "polars": partial(as_frames, library="polars"),
}

ROWS = [
    Row(
        "estimators/predict one row, iris",
        SETS["iris"][0],
        {library: partial(one_row, library) for library in ("knnkit", "sklearn")},
        10,
    ),
    Row(
        "estimators/choose among 15 k x 2 weightings, 10k Fashion-MNIST rows",
        partial(fashion, rows=10_000),
        {library: partial(choose_k, library) for library in ("knnkit", "sklearn")},
        50,
    ),
    # Voting takes no longer than the search if both together run at half the search's speed.
    *(
        Row(
            f"estimators/{name}.{method} against its search, 30 rows and 1M queries",
            few_rows,
            {
                "knnkit": asking(name, method, **params),
                "knnkit search": asking(name, "kneighbors", **params),
            },
            0.5,
            least_agreement=0,
            agreement=lambda *_: np.nan,
        )
        for name, method, params in [
            ("KNeighborsClassifier", "predict", {}),
            ("KNeighborsClassifier", "predict_proba", {"weights": "distance"}),
            ("KNeighborsRegressor", "predict", {}),
        ]
    ),
    paper("manhattan", "distance", 0.854),
    paper("euclidean", "uniform", 0.849),
    *(
        Row(
            f"estimators/fit and predict, {title}, {form}, {name}",
            partial(held, rows),
            {library: partial(fit_and_ask, library, name, radius) for library in LIBRARIES},
            2,
            same_predictions,
        )
        for title, (rows, radius) in SETS.items()
        for form, held in FORMS.items()
        for name in ESTIMATORS
    ),
]
