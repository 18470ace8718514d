"""An index that 0.1.0 saved goes on reading data as it did."""

import json
import pickle

import knnkit
import pytest
from checks import assert_table
from input.old_readings import FOLDER, cases


@pytest.mark.parametrize("name", cases())
def test_it_answers_as_it_did(name):
    X, expected = cases()[name][0], json.loads((FOLDER / "answers.json").read_text())[name]
    index = knnkit.Index.load(FOLDER / f"{name}.knn")
    for same in (index, pickle.loads(pickle.dumps(index))):
        assert_table(same.search(X, 4), expected)
        same.remove(same.ids)
        first = same.add(X)[0]
        distances, indices = same.search(X, 4)
        assert_table((distances, indices - first), expected)
