import runpy
import subprocess
import sys
from pathlib import Path

import knnkit
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from knnkit import KNeighborsClassifier, KNeighborsRegressor, plot
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture
def data(rng):
    X = rng.random((40, 2)) * [1, 3]
    return X, (X[:, 0] > 0.5).astype(int) + (X[:, 1] > 2)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def pixels(ax):
    """Return the centres of the image's pixels, and their colours."""
    image, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    up, across = (np.indices(image.shape[:2]).reshape(2, -1) + 0.5) / len(image)
    centres = np.column_stack([left + across * (right - left), bottom + up * (top - bottom)])
    return centres, np.asarray(image).reshape(-1, 4)


def large_points(ax):
    dots = (c for c in ax.collections if isinstance(c, PathCollection) and c.get_sizes()[0] == 70)
    return sorted(point for own in dots for point in own.get_offsets().tolist())


def test_k_curve_draws_the_scores():
    X, y = load_iris(return_X_y=True)
    search = knnkit.KNeighborsSearchCV(KNeighborsClassifier(), return_train_score=True).fit(X, y)
    ax = plt.subplots()[1]
    assert plot.k_curve(search, ax=ax) is ax
    validation, training, best, elbow = ax.lines
    assert np.allclose(validation.get_ydata(), 1 - search.cv_results_["mean_test_score"])
    assert np.allclose(training.get_ydata(), 1 - search.cv_results_["mean_train_score"])
    assert (best.get_xdata()[0], elbow.get_xdata()[0]) == (search.best_k_, search.elbow_k_)


def test_k_curve_without_a_training_error(data):
    search = knnkit.KNeighborsSearchCV(KNeighborsRegressor(), {"n_neighbors": [3]}, refit=False)
    assert legend(plot.k_curve(search.fit(*data))) == ["validation", "best k = 3", "elbow k = 3"]


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.ndarray.tolist,
        scipy.sparse.csr_array,
        pd.DataFrame,
        lambda X: pd.DataFrame(X, columns=["a", "b"]),
        lambda X: pl.DataFrame(X, schema=["a", "b"]),
    ],
)
def test_regions_have_the_colour_of_the_prediction(form, data):
    X, y = data
    names = np.array(["x", "y", "z"])[y]
    model = make_pipeline(StandardScaler(with_mean=False), KNeighborsClassifier(3))
    ax = plot.decision_regions(model.fit(form(X), names), form(X), names, resolution=40)
    centres, colors = pixels(ax)
    oracle = make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier(3)).fit(X, y)
    assert np.allclose(colors[:, :3], [to_rgb(f"C{c}") for c in oracle.predict(centres)])
    assert legend(ax) == ["x", "y", "z"]


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_one_neighbour_outlines_the_voronoi_cells(metric, data):
    model = KNeighborsClassifier(1, metric=metric).fit(*data)
    centres, colors = pixels(plot.decision_regions(model, *data, resolution=200))
    is_edge = (colors[:, :3] == 0.3).all(axis=1)
    first, second = np.sort(cdist(centres, data[0], metric))[:, :2].T
    assert (second - first)[is_edge].max() < 0.04
    assert is_edge[second - first < 1e-3].mean() > 0.3


@pytest.mark.parametrize(
    "model",
    [
        knnkit.RadiusNeighborsClassifier(0.2),
        knnkit.RadiusNeighborsRegressor(0.2),
        KNeighborsClassifier(3, max_distance=0.2, outlier_label="far"),
    ],
)
def test_no_decision_stays_blank(model, data):
    params = model.fit(*data).get_params()
    ax = plot.decision_regions(model, *data, resolution=40)
    centres, colors = pixels(ax)
    assert np.array_equal(colors[:, 3] == 0, cdist(centres, data[0]).min(axis=1) > 0.2)
    assert "no decision" in legend(ax)
    assert model.get_params() == params


def test_abstentions_stay_blank(data):
    model = KNeighborsClassifier(2, vote_ties="abstain").fit(*data)
    centres, colors = pixels(plot.decision_regions(model, *data, resolution=40))
    first, second = data[1][cdist(centres, data[0]).argsort()[:, :2]].T
    assert np.array_equal(colors[:, 3] == 0, first != second)


def test_a_regressor_gets_a_colour_bar(data):
    X, y = data[0], pd.Series(data[0].sum(axis=1), name="$ per $")
    bar = plot.decision_regions(KNeighborsRegressor().fit(X, y), X, y).figure.axes[1]
    assert (bar.get_ylim(), bar.get_ylabel()) == ((y.min(), y.max()), "$ per $")


def test_a_search_over_a_reducing_pipeline_is_drawn_in_its_plane():
    X, y = load_iris(return_X_y=True, as_frame=True)
    search = knnkit.KNeighborsSearchCV(make_pipeline(PCA(2), KNeighborsClassifier())).fit(X, y)
    ax = plot.decision_regions(search, X, y, resolution=20)
    assert np.allclose(ax.collections[0].get_offsets(), PCA(2).fit_transform(X)[y == 0])
    assert len(large_points(plot.neighborhood(search, X.iloc[60]))) == search.best_k_


def test_an_outline_is_drawn_where_a_column_never_varied():
    model = knnkit.NearestNeighbors(n_neighbors=3, metric="gower").fit([[x, 1] for x in range(20)])
    ax = plot.neighborhood(model, [10, 1])
    (outline,) = (item for item in ax.collections if isinstance(item, ContourSet))
    np.testing.assert_allclose(abs(outline.get_paths()[0].vertices[:, 0] - 10), 1, atol=0.01)


def test_the_plane_stays_in_the_domain_of_the_metric(data):
    model = KNeighborsClassifier(30, metric="chi2").fit(*data)
    assert pixels(plot.decision_regions(model, *data, resolution=20))[0].min() >= 0
    assert len(large_points(plot.neighborhood(model, [0.1, 0.1]))) == 30


def test_many_classes_have_distinct_colours(data):
    X, y = data[0], np.arange(40)
    ax = plot.decision_regions(KNeighborsClassifier(1).fit(X, y), X, y, resolution=20)
    assert len({tuple(dots.get_facecolor()[0]) for dots in ax.collections}) == 40


def test_text_stays_text(data):
    labels = np.array([r"$\nonsense$", "$5 to $10", "_other"])
    X, y = pd.DataFrame(data[0], columns=["$_^$", "_b"]), labels[data[1]]
    model = KNeighborsClassifier().fit(X, y)
    for ax in plot.decision_regions(model, X, y), plot.neighborhood(model, [0.1, 0.1]):
        assert set(labels) <= set(legend(ax))
        assert ax.get_xlabel() == "$_^$"
        assert not any(text.get_parse_math() for text in ax.get_legend().get_texts())
    assert ax.get_title() == r"5 neighbours: predicts $\nonsense$"


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "seuclidean"])
def test_a_map_outlines_the_neighbours(metric, data):
    X, query = data[0], [0.5, 1.5]
    params = {"V": X.var(axis=0, ddof=1)} if metric == "seuclidean" else {}
    distances = cdist([query], X, metric, **params)[0]
    model = KNeighborsClassifier(6, metric=metric).fit(*data)
    ax = plot.neighborhood(model, query)
    assert large_points(ax) == sorted(X[distances.argsort()[:6]].tolist())
    outline = next(c for c in ax.collections if isinstance(c, ContourSet)).get_paths()[0].vertices
    assert np.allclose(cdist([query], outline, metric, **params), np.sort(distances)[5], rtol=0.02)
    assert len(model.index_) == 40


def test_wider_rows_are_ranked():
    X, y = load_iris(return_X_y=True)
    ax = plot.neighborhood(KNeighborsRegressor(4).fit(X, y), X[0] + 0.01)
    expected = np.sort(cdist([X[0] + 0.01], X)[0])[:4]
    assert np.allclose([distance for distance, _ in large_points(ax)], expected)


@pytest.mark.parametrize("ties", ["first", "last", "all"])
def test_the_tie_policy_chooses_what_is_drawn(ties):
    model = KNeighborsClassifier(2, distance_ties=ties).fit(np.ones((20, 3)), np.arange(20) % 2)
    ax = plot.neighborhood(model, [0, 0, 0])
    rows = [int(ax.get_yticklabels()[int(place)].get_text()) for _, place in large_points(ax)]
    assert rows == {"first": [0, 1], "last": [18, 19], "all": [*range(20)]}[ties]


MIXED = pd.DataFrame({"size": [1.0, 2, 9], "colour": ["red", "red", "blue"]})
BITS = knnkit.PackedBits(np.array([[1], [3], [255]], np.uint8))
SPARSE = scipy.sparse.csr_array([[0.0, 1], [0, 2], [9, 0]])


@pytest.mark.parametrize(
    ("options", "X", "x"),
    [
        ({"metric": "hamming"}, ["AA", "AC", "GT"], "AA"),
        ({"metric": "hamming"}, ["AA", "AC", "GT"], ["AA"]),
        ({"metric": "hamming"}, ["AA", "AC", "GT"], np.array(["AA"])),
        ({"metric": "hamming"}, ["AA", "AC", "GT"], pd.Series(["AA"], index=[7])),
        ({"metric": "hamming"}, ["AA", "AC", "GT"], pl.Series(["AA"])),
        ({"metric": "gower"}, MIXED, MIXED.iloc[0]),
        ({"metric": "jaccard"}, BITS, BITS[:1]),
        ({"metric": "precomputed"}, 1 - np.eye(3), [0.1, 0.2, 0.9]),
        ({"metric": "nan_euclidean"}, [[0, np.nan], [1, 1], [9, 9]], [0, 0]),
        ({"metric": "cosine", "scale": "standard"}, [[0, 1], [1, 1], [9, 9]], [0, 0]),
        ({}, SPARSE, SPARSE[[0]]),
        ({}, np.array([[0, 1], [1, 1], [9, 9]], np.uint8), np.array([0.5, 0])),
        ({}, [[0], [1], [9]], [0]),
        ({}, pl.DataFrame({"a": [0, 1, 9], "b": [0, 1, 9]}), pl.DataFrame({"a": [0], "b": [1]})),
    ],
)
def test_a_neighbourhood_of_any_kind_of_row(options, X, x):
    model = KNeighborsClassifier(2, **options).fit(X, ["near", "near", "far"])
    assert plot.neighborhood(model, x).get_title() == "2 neighbours: predicts near"


def test_other_estimators_have_neighbourhoods(data):
    def title(model):
        return plot.neighborhood(model.fit(*data), [9, 9]).get_title()

    assert title(knnkit.NearestNeighbors(n_neighbors=1)) == "1 neighbour"
    assert title(knnkit.RadiusNeighborsTransformer(radius=99)) == "40 neighbours"
    assert title(knnkit.RadiusNeighborsClassifier()) == "0 neighbours: no decision"
    assert title(knnkit.RadiusNeighborsRegressor()) == "0 neighbours: no decision"


def test_bad_input_leaves_no_figure(data):
    X, y = data
    model, wide = KNeighborsClassifier().fit(X, y), np.hstack([X, X])
    two = KNeighborsRegressor().fit(X, X)
    for call, message in [
        (lambda: plot.k_curve(model), "needs a fitted KNeighborsSearchCV"),
        (lambda: plot.k_curve(knnkit.KNeighborsSearchCV(model)), "not fitted"),
        (lambda: plot.decision_regions(model, wide, y), "draws 2 columns, but X has 4"),
        (lambda: plot.decision_regions(model, X, y[1:]), "y has length 39"),
        (lambda: plot.decision_regions(KNeighborsClassifier(), X, y), "not fitted"),
        (lambda: plot.decision_regions(knnkit.KNeighborsSearchCV(model), X, y), "fit it"),
        (lambda: plot.decision_regions(knnkit.NearestNeighbors().fit(X), X), "classifier or"),
        (lambda: plot.decision_regions(two, X, resolution=2), "one output"),
        (lambda: plot.neighborhood(two, X[0]), "one output"),
        (lambda: plot.neighborhood(model, X), "one query, but x has 40"),
        (lambda: plot.neighborhood(model, [1, 2, 3]), "3 features"),
        (lambda: plot.neighborhood(neighbors.KNeighborsClassifier(), X[0]), "knnkit's estimators"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not plt.get_fignums()


def test_a_missing_matplotlib_names_the_extra():
    code = "import sys, knnkit; sys.modules['matplotlib'] = None; knnkit.plot.k_curve(None)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: knnkit.plot needs matplotlib: pip install matplotlib" in run.stderr


def test_the_script_draws_the_pictures_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(DOCS / "examples/pictures.py"))
    assert {path.name for path in tmp_path.iterdir()} <= {p.name for p in DOCS.glob("images/*")}
    assert len([*tmp_path.iterdir()]) == 4


@pytest.mark.parametrize("x", [0.9, [0.9], pl.Series([0.9])])
def test_one_number_is_a_query_of_one_column(x):
    model = KNeighborsClassifier(1).fit([[0], [1]], np.array(["2020", "2021"], "M8[ns]"))
    assert plot.neighborhood(model, x).get_title().startswith("1 neighbour: predicts 2021-01-01")
