"""Data that knnkit 0.1.0 read in another way than today's does.

Run under 0.1.0, this script saved each case's index and answers in `fixtures/`. They must never be
made again with a later version.
"""

import json
from pathlib import Path

import knnkit
import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent / "fixtures"


def cases():
    """Return each case's rows, metric and parameters. Its queries are its rows."""
    counts = np.arange(48).reshape(12, 4) ** 2 % 13
    shares = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
    frame = pd.DataFrame(counts, columns=list("abcd"))
    sizes = pd.Categorical.from_codes(counts[:, 1] % 4, ["S", "M", "L", "XL"], ordered=True)
    return {
        "ordered": (frame.assign(size=sizes), "gower", {}),
        "text": (frame.astype({"a": str}).assign(day="2020-01-01"), "gower", {}),
        "shares": (shares, "mahalanobis", {}),
        "covariance": (counts, "mahalanobis", {"V": np.eye(4) + 0.5}),
        "longitude-first": (pd.DataFrame(shares[:, :2], columns=["lon", "lat"]), "haversine", {}),
        "tanimoto": (counts % 3, "tanimoto", {}),
        "series": (frame, "manhattan", {"w": pd.Series([1, 2, 4, 8], list("dcba"))}),
        "sparse-columns": (frame.astype(pd.SparseDtype(int, 0)), "euclidean", {}),
    }


if __name__ == "__main__":
    assert knnkit.__version__ == "0.1.0"
    answers = {}
    for name, (X, metric, params) in cases().items():
        index = knnkit.Index(X, metric, params)
        index.save(FOLDER / f"{name}.knn")
        answers[name] = [part.tolist() for part in index.search(X, 4)]
    (FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
