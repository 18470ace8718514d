import numpy as np
import pytest
from hypothesis import settings
from knnkit import _knnkit

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=_knnkit.simd_levels())
def simd(request, monkeypatch):
    """Run a test at each SIMD level of this CPU."""
    monkeypatch.setenv("KNNKIT_SIMD", request.param)
    return request.param
