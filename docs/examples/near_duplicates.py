"""Find near-duplicate images by the Hamming distance between their bit codes.

The images are the handwritten digits that come with scikit-learn (E. Alpaydin and C. Kaynak, UCI
Machine Learning Repository).
"""

import knnkit
import numpy as np
from sklearn.datasets import load_digits

rng = np.random.default_rng(0)
originals = load_digits().data
copied = rng.choice(len(originals), 100, replace=False)
copies = 0.7 * originals[copied] + rng.normal(2, 0.3, (100, 64))  # faded and noisy
images = np.vstack([originals, copies])

# Each bit says on which side of a random hyperplane an image lies, whatever its brightness.
centred = images - images.mean(axis=1, keepdims=True)
codes = knnkit.PackedBits(np.packbits(centred @ rng.normal(size=(64, 512)) > 0, axis=1))

index = knnkit.Index(codes, metric="hamming_count")
close = index.search_radius(None, radius=22)  # None: each image against all the others
pairs = {(a, b) for a, found in enumerate(close) for b in found.indices.tolist() if a < b}

planted = set(zip(copied.tolist(), range(len(originals), len(images)), strict=True))
print(f"{len(pairs)} pairs among {len(images)} images differ in at most 22 of 512 bits.")
print(f"They include {len(pairs & planted)} of the {len(planted)} copies.")
