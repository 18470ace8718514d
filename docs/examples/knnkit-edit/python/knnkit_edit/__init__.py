"""An edit distance for typing mistakes, in which two neighbouring letters can swap places."""

import knnkit

from ._native import lib


@knnkit.hookimpl
def knnkit_metrics():
    return [knnkit.Metric.from_compiled("typos", lib.edit_block, params={"swap": 1.0}, abi=2)]
