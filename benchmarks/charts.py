"""Draw the manual's charts: speed ratios from `run.py --json`, and recall against speed."""

import argparse
import json
from pathlib import Path

import harness
import matplotlib.pyplot as plt
from rows.approximate import CURVES

IMAGES = Path(__file__).parents[1] / "docs/images"
HEADLINES = {
    "scan/euclidean, Gaussian 200k x 128, k=10": "Euclidean, 200k x 128",
    "scan/euclidean, Fashion-MNIST, k=10": "Euclidean, Fashion-MNIST",
    "scan/cosine, glosses, k=10": "Cosine, 113k embeddings",
    "kinds/Hamming, 1M x 256 bits": "Hamming, 1M x 256 bits",
    "kinds/sparse cosine, TF-IDF of words": "Sparse cosine, TF-IDF",
    "trees/uniform 1M x 3": "3-D points, 1M",
    "approximate/batch, glosses": "Embeddings at recall 0.95",
}


def ratios(figures: dict) -> None:
    _, ax = plt.subplots(figsize=(7, 2.9), layout="constrained")
    for name, label in reversed(HEADLINES.items()):
        ours, *peers = figures[name]
        fastest = max(peers, key=lambda peer: peer["rate"])
        ratio = ours["rate"] / fastest["rate"]
        ax.bar_label(ax.barh(label, ratio, color="C0"), [f" {ratio:.1f}x {fastest['name']}"])
    ax.axvline(1, color="0.2", linewidth=1)
    ax.margins(x=0.55)
    ax.set_xlabel("knnkit's queries per second, over the fastest peer's (two Zen 5 cores)")
    ax.spines[["top", "right"]].set_visible(False)
    plt.savefig(IMAGES / "speed.png", dpi=110)


def recall() -> None:
    curves = {}
    for row in CURVES:
        for result in harness.measure(row, 3):
            curves.setdefault(result.name, []).append((result.agreement, result.rate))
    _, ax = plt.subplots(figsize=(8, 4), layout="constrained")
    for name, points in curves.items():
        ax.plot(*zip(*sorted(points), strict=True), "o-" if "knnkit" in name else "s--", label=name)
    ax.set(yscale="log", xlabel="recall at k = 10", ylabel="queries per second")
    ax.set_title("112,659 embeddings of 384 dimensions, two Zen 5 cores")
    ax.grid(alpha=0.3, which="both")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    plt.savefig(IMAGES / "recall.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="?", type=Path, help="without this, measure the curves")
    path = parser.parse_args().figures
    try:
        ratios(json.loads(path.read_text())) if path else recall()
    finally:
        harness.stop()
