"""Run after `pip install .`: the metric is found through the entry point."""

import knnkit
import numpy as np
import pytest
from knnkit import testing


@pytest.mark.parametrize("substitution", [1, 0.7])
def test_the_metric_is_sound(substitution):
    genes = ["".join(gene) for gene in np.random.default_rng(0).choice(list("ACGT"), (200, 12))]
    testing.check_metric("edit", genes, {"substitution": substitution})


def test_numbers_of_either_width():
    testing.check_metric("edit")


def test_a_shift_is_two_edits():
    distances = knnkit.pairwise_distances(["stone"], ["tones", "stove", "stone"], "edit")
    assert distances.tolist() == [[2, 1, 0]]


def test_a_negative_cost_is_refused():
    with pytest.raises(ValueError, match="metric 'edit' failed"):
        knnkit.pairwise_distances(["ab"], ["ba"], "edit", {"substitution": -1})
