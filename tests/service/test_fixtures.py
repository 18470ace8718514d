"""Files and pickles from every format version so far must open, and answer as they did."""

import json
import pickle

import knnkit
import numpy as np
import pytest
from service.fixtures.make import FOLDER, answers
from service.kinds import APPROXIMATE, recall

EXPECTED = {
    f"{listing.parent.name}/{name}": said
    for listing in sorted(FOLDER.glob("v*/answers.json"))
    for name, said in json.loads(listing.read_text()).items()
}


@pytest.mark.parametrize("name", EXPECTED)
def test_fixture(name):
    path = FOLDER / name
    if path.suffix == ".pickle":
        assert answers(pickle.loads(path.read_bytes())) == EXPECTED[name]
        return
    for mmap in (False, True):
        index = knnkit.Index.load(path, mmap)
        if index.algorithm not in APPROXIMATE or not name.startswith("v1/"):
            assert answers(index) == EXPECTED[name]
            continue
        # It is built afresh, and misses no more than was asked for.
        assert answers(index)["ids"] == EXPECTED[name]["ids"]
        exact = knnkit.Index(index.rows(index.ids)).search(None)
        assert np.isclose(recall(index.search(None), exact), index.estimated_recall, atol=0.05)
        assert index.estimated_recall >= 0.3
