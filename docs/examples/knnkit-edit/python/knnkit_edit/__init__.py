"""Edit distance between strings that are padded to one length."""

import knnkit

from ._native import lib


@knnkit.hookimpl
def knnkit_metrics():
    return [
        knnkit.Metric.from_compiled(
            "edit",
            lib.edit_block,
            params={"substitution": 1.0},
            abi=1,
            triangle=True,
            categorical=True,
        )
    ]
