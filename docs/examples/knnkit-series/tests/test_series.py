"""Run after `pip install .`: every name here is found through the entry point."""

import knnkit
import numpy as np
import pytest
from knnkit import testing


def test_lorentzian():
    testing.check_metric("lorentzian")


def test_dtw():
    walks = np.random.default_rng(0).normal(size=(200, 30)).cumsum(axis=1)
    testing.check_metric("dtw", walks, {"window": 3})


@pytest.mark.parametrize(("window", "expected"), [(0, 5), (1, 0)])
def test_dtw_forgives_a_delay_within_the_window(window, expected):
    early, late = [[0, 3, 3, -1, -1]], [[0, 0, 3, 3, -1]]
    assert knnkit.pairwise_distances(early, late, "dtw", {"window": window}) == expected


def test_recency():
    testing.check_weighting("recency", weight_params={"half_life": 2})


def test_tie_policies():
    testing.check_distance_ties("newest")
    testing.check_vote_ties("closest_on_average")
