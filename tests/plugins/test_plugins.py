"""Registering and discovering plugins, what goes wrong there, and travel to other processes."""

import copy
import pickle
import subprocess
import sys
import types
import warnings

import knnkit
import numpy as np
import pytest
from knnkit import DistanceTies, Metric, VoteTies, Weighting, hookimpl, plugins
from knnkit.plugins import PluginWarning


@pytest.fixture(autouse=True)
def _fresh_registry(monkeypatch):
    for name, empty in {"_plugins": [], "_tried": {}, "_adopted": {}, "_searched": False}.items():
        monkeypatch.setattr(plugins, name, empty)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package with one module and its entry point where `importlib.metadata` finds it."""
    names = []

    def install(name, source):
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}-package\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[knnkit]\n{name} = {name}\n")
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        names.append(name)

    yield install
    for name in names:
        sys.modules.pop(name, None)


def source_of(*names, hook="knnkit_metrics"):
    return f"""
import knnkit
@knnkit.hookimpl
def {hook}():
    return [knnkit.Metric.from_formula(n, lambda a, b: 7 * abs(a - b).sum()) for n in {names}]
"""


def module(name, source):
    made = types.ModuleType(name)
    exec(source, vars(made))
    return made


def distance(metric):
    return knnkit.pairwise_distances([[0]], [[1]], metric).item()


class Everything:
    @hookimpl
    def knnkit_metrics(self):
        yield Metric.from_formula("gap", lambda a, b: abs(a - b).max(), aliases="widest")

    @hookimpl
    def knnkit_weightings(self):
        return Weighting("inverse_square", lambda distances: 1 / (1 + distances**2))

    @hookimpl
    def knnkit_tie_policies(self):
        return [
            VoteTies("alphabetical_last", lambda tie: tie.classes[-1]),
            DistanceTies("newest", lambda tie: tie.indices[::-1]),
        ]


def test_register_list_use_and_unregister(capsys):
    plugins.register(plugin := Everything())
    assert plugins.metrics()["widest"] is plugins.metrics()["gap"]
    assert {"uniform", "inverse_square"} < plugins.weightings().keys()
    assert {"first", "newest", "prior", "alphabetical_last"} < plugins.tie_policies().keys()
    assert "newest" not in plugins.tie_policies(VoteTies)
    knnkit.show_config()
    assert "plugin 'Everything':\n  metric: gap\n" in capsys.readouterr().out

    ties = {"distance_ties": "newest", "vote_ties": "alphabetical_last"}
    model = knnkit.KNeighborsClassifier(2, metric="gap", weights="inverse_square", **ties)
    model.fit([[0], [2], [0]], ["c", "b", "a"])
    assert pickle.loads(pickle.dumps(model)).predict([[1]]) == ["b"]

    plugins.unregister(plugin)
    assert model.predict([[1]]) == ["b"]
    with pytest.raises(ValueError, match="unknown metric 'gap'"):
        distance("gap")
    with pytest.raises(ValueError, match="is not registered"):
        plugins.unregister(plugin)


def test_running_a_notebook_cell_again_replaces_the_plugin():
    plugins.register(module("cell", source_of("old", "mine")))
    plugins.register(again := module("cell", source_of("mine")))
    plugins.register(again)
    assert distance("mine") == 7
    assert "old" not in plugins.metrics()


FAULTS = [
    ("x = 1", "has no hooks"),
    (source_of("a", hook="knnkit_metric"), "'knnkit_metric'; did you mean 'knnkit_metrics'"),
    (source_of("a") + "def knnkit_weightings(): ...", "until it has @knnkit.hookimpl"),
    (source_of("a", hook="knnkit_weightings"), "expected a list of Weighting"),
    (source_of("a", "a"), "defines metric 'a' twice"),
    (source_of("a").replace("metrics()", "metrics(config)"), "config"),
    (source_of("a").replace("return", "1 / 0; return"), "division by zero"),
]


@pytest.mark.parametrize(("source", "problem"), FAULTS)
def test_a_faulty_plugin_is_not_registered(source, problem):
    before = plugins.metrics()
    with pytest.raises(Exception, match=problem) as raised:
        plugins.register(module("faulty", source))
    assert "'faulty'" in str(raised.value)
    assert plugins.metrics() == before


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        *FAULTS,
        ("import no_such_module", "no_such_module"),
        ("exit(3)", "SystemExit"),
        ("(", "Syntax"),
    ],
)
def test_a_broken_package_warns_once_and_harms_no_other(source, problem, install, capsys):
    install("before", source_of("one"))
    install("broken", source)
    install("later", source_of("two"))
    assert distance("euclidean") == 1
    assert "before" not in sys.modules
    with pytest.warns(PluginWarning, match=f"'broken' of broken-package 1.0.*{problem}") as caught:
        assert distance("one") == distance("two") == 7
    assert len(caught) == 1
    with pytest.raises(ValueError, match=r"unknown metric 'a'.*broken-package 1\.0 is broken"):
        distance("a")
    knnkit.show_config()
    assert "broken-package 1.0 is broken" in capsys.readouterr().out


def test_two_packages_claim_one_name(install):
    install("left", source_of("shared", "also_shared", "one"))
    install("right", source_of("shared", "also_shared", "two"))
    with pytest.warns(PluginWarning, match="both define metric 'shared'") as caught:
        assert distance("one") == distance("two") == 7
    assert len(caught) == 1
    with pytest.raises(ValueError, match="claimed by") as raised:
        distance("shared")
    assert "left-package" in str(raised.value)
    assert "right-package" in str(raised.value)


def test_a_warning_raised_as_an_error_loses_no_plugin(install):
    for name in ("left", "middle", "right"):
        install(name, source_of("shared", name))
    with warnings.catch_warnings(action="error"), pytest.raises(PluginWarning):
        plugins.metrics()
    assert distance("left") == distance("middle") == distance("right") == 7


def test_a_built_in_name_stands_and_the_rival_still_pickles_as_itself(install):
    install("rival", source_of("cosine").replace("(n,", "(n, aliases='own', fn="))
    with pytest.warns(PluginWarning, match="'rival'.* metric 'cosine'; the built-in stands"):
        rival = plugins.metrics()["own"]
    assert distance("cosine") == 1
    assert pickle.loads(pickle.dumps(rival)) is rival


def test_a_name_that_knnkit_added_later_yields_to_a_plugin(install, tmp_path):
    knnkit.Index([[0]], "dtw").save(tmp_path / "built-in")
    plugins._searched = False
    install("earlier", source_of("dtw"))
    with warnings.catch_warnings(action="error"):
        assert distance("dtw") == distance(plugins.metrics()["dtw"]) == 7
    knnkit.Index([[0]], "dtw").save(tmp_path / "plugin")
    for name, expected in (("built-in", 1), ("plugin", 7)):
        assert knnkit.Index.load(tmp_path / name).search([1], 1).distances == expected


def test_a_package_installed_later_is_found(install):
    assert "mine" not in plugins.metrics()
    install("late", source_of("mine"))
    assert distance("mine") == 7


def test_a_plugin_may_use_another_as_it_loads(install):
    for name, other in (("left", "right"), ("right", "left")):
        install(name, source_of(name) + f"knnkit.plugins.metrics().get({other!r})")
    assert distance("left") == distance("right") == 7


def test_descriptions_are_immutable_and_copy_to_themselves():
    metric = Metric.from_formula("mine", lambda a, b: 3 * abs(a - b).sum())
    assert copy.copy(metric) is copy.deepcopy(metric) is metric
    assert distance(pickle.loads(pickle.dumps(metric))) == 3
    with pytest.raises(AttributeError):
        metric.triangle = True


def test_what_cannot_be_pickled_does_not_stop_other_models():
    class Local:
        @hookimpl
        def knnkit_metrics(self):
            return [Metric.from_batch("stream", lambda Q, X, out=(x for x in ()): out)]

    plugins.register(Local())
    model = knnkit.KNeighborsRegressor(1).fit([[0]], [5])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict([[1]]), [5])


def test_only_the_plugins_that_are_used_need_to_be_carried():
    secret = "a private record"

    class Several:
        @hookimpl
        def knnkit_metrics(self):
            yield Metric.from_formula("unused", lambda a, b: len(secret) + a.sum())
            yield Metric.from_formula("inner", lambda a, b: 3 * abs(a - b).sum())
            yield Metric.from_transform("outer", np.square, "inner")

    plugins.register(plugin := Several())
    carried = plugins.carried({"param_grid": [{"metric": ["cosine", "outer"]}]})
    assert secret.encode() not in b"".join(carried.values())
    plugins.unregister(plugin)
    plugins.adopt(carried)
    assert knnkit.pairwise_distances([[1]], [[2]], "outer") == 9


def test_code_from_another_python_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(knnkit._description, "_PYTHON", "cpython 3.0")
        by_value = pickle.dumps(Weighting("mine", lambda distances: distances))
        importable = pickle.dumps(Weighting("mine", np.ones_like))
    assert pickle.loads(importable).name == "mine"
    with pytest.raises(pickle.UnpicklingError, match=r"'mine' .* under cpython 3\.0, and this is"):
        pickle.loads(by_value)


def test_help_needs_no_extra():
    script = (
        "import sys, pydoc; sys.modules['dask'] = sys.modules['matplotlib'] = None; import knnkit"
    )
    command = [sys.executable, "-c", f"{script}; print(pydoc.render_doc(knnkit))"]
    assert "pairwise_distances" in subprocess.check_output(command, text=True)


SCRIPT = """
import sys
import joblib, numpy as np, knnkit
from sklearn.model_selection import GridSearchCV, cross_val_score

OFFSET = 1e-9

def chi2(a, b):
    return np.sum((a - b) ** 2 / (a + b + OFFSET))

@knnkit.hookimpl
def knnkit_metrics():
    return [knnkit.Metric.from_formula("my_chi2", chi2)]

@knnkit.hookimpl
def knnkit_weightings():
    return [knnkit.Weighting("inverse_square", lambda distances: 1 / (1 + distances**2))]

knnkit.plugins.register(sys.modules[__name__])
X = np.random.default_rng(0).random((90, 4))
y = X.argmax(axis=1)

def scores(n_jobs):
    options = {"cv": 2, "n_jobs": n_jobs, "error_score": "raise"}
    named = knnkit.KNeighborsClassifier(metric="my_chi2", weights="inverse_square")
    grid = GridSearchCV(knnkit.KNeighborsClassifier(), {"metric": ["my_chi2", "l1"]}, **options)
    searched = grid.fit(X, y).cv_results_["mean_test_score"]
    return [*cross_val_score(named, X, y, **options), *searched]

assert scores(2) == scores(1)

# A worker that is used again must see a new definition.
def chi2(a, b):
    return -abs(a - b).sum() + 9
knnkit.plugins.register(sys.modules[__name__])
assert scores(2) == scores(1)

# With max_nbytes=0, every array reaches the workers as a read-only memory map.
model = knnkit.KNeighborsClassifier(metric="my_chi2", weights="inverse_square").fit(X, y)
parts = joblib.Parallel(2, max_nbytes=0)(joblib.delayed(model.predict)(Q) for Q in (X[:9], X[9:]))
assert np.array_equal(np.concatenate(parts), model.predict(X))
"""


def test_plugins_of_the_main_script_work_in_joblib_workers(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_kind_of_policy_is_a_class():
    with pytest.raises(TypeError, match=r"kind must be knnkit\.DistanceTies"):
        knnkit.plugins.tie_policies("vote")
