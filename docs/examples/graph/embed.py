"""Gives knnkit's neighbour graph to UMAP and to scanpy. It needs umap-learn and scanpy."""

import knnkit
import numpy as np
import scanpy
import umap
from sklearn.datasets import make_blobs

X, labels = make_blobs(6000, 100, centers=12, random_state=0)
k = 15

# UMAP counts each row as its own first neighbour.
distances, indices = knnkit.Index(X, algorithm="ivf").search(None, k - 1)
indices = np.column_stack([np.arange(len(X)), indices])
distances = np.column_stack([np.zeros(len(X)), distances]).astype(np.float32)
embedding = umap.UMAP(n_neighbors=k, precomputed_knn=(indices, distances)).fit_transform(X)

# scanpy takes a transformer, which adds each row itself.
cells = scanpy.AnnData(X)
transformer = knnkit.KNeighborsTransformer(n_neighbors=k - 1, algorithm="ivf")
scanpy.pp.neighbors(cells, use_rep="X", transformer=transformer)
scanpy.tl.umap(cells)

for name, points in {"UMAP": embedding, "scanpy": cells.obsm["X_umap"]}.items():
    nearest = knnkit.Index(points).search(None, 1).indices[:, 0]
    share = np.mean(labels[nearest] == labels)
    print(f"{name}: {share:.1%} of the points lie next to one of their own cluster")
    assert share > 0.99
