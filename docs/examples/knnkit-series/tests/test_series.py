"""Run after `pip install .`: every name here is found through the entry point."""

import knnkit
import numpy as np
import pytest
from knnkit import testing


def test_lorentzian():
    testing.check_metric("lorentzian")


def test_frechet():
    rng = np.random.default_rng(0)
    walks = [rng.normal(size=steps).cumsum() for steps in rng.integers(0, 30, 200)]
    testing.check_metric("frechet", walks)


@pytest.mark.parametrize(("late", "expected"), [([0, 0, 3, 3, -1], 0), ([0, 5, -1], 2)])
def test_frechet_forgives_a_delay(late, expected):
    assert knnkit.pairwise_distances([[0, 3, -1, -1]], [late], "frechet") == expected


def test_recency():
    testing.check_weighting("recency", weight_params={"half_life": 2})


def test_tie_policies():
    testing.check_distance_ties("newest")
    testing.check_vote_ties("closest_on_average")
