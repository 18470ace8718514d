"""Run after `pip install .`: the metric is found through the entry point."""

import knnkit
import numpy as np
import pytest
from knnkit import testing


@pytest.mark.parametrize("swap", [1, 0.3])
def test_the_metric_is_sound(swap):
    rng = np.random.default_rng(0)
    genes = ["".join(rng.choice(list("ACGT"), length)) for length in rng.integers(0, 12, 200)]
    testing.check_metric("typos", genes, {"swap": swap})


def test_series_of_numbers():
    testing.check_metric("typos")


def test_a_swap_is_one_edit():
    distances = knnkit.pairwise_distances(["stone"], ["sotne", "tones", "stones", ""], "typos")
    assert distances.tolist() == [[1, 2, 1, 5]]


def test_a_negative_cost_is_refused():
    with pytest.raises(ValueError, match="metric 'typos' failed"):
        knnkit.pairwise_distances(["ab"], ["ba"], "typos", {"swap": -1})
