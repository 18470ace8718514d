"""Draw the manual's pictures into the working directory.

The data is scikit-learn's copy of Fisher's iris measurements, and of the UCI sets "Wine"
(M. Forina and others) and "Breast Cancer Wisconsin (Diagnostic)" (W. Wolberg, W. N. Street and
O. Mangasarian).
"""

import knnkit
import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer, load_iris, load_wine


def panels(count):
    return plt.subplots(1, count, figsize=(5.5 * count, 3.8), layout="constrained")[1]


def save(name):
    plt.savefig(name, dpi=80)
    plt.close()
    print(f"wrote {name}")


model = knnkit.KNeighborsClassifier(scale="standard")
search = knnkit.KNeighborsSearchCV(model, {"n_neighbors": range(1, 50, 2)})
knnkit.plot.k_curve(search.fit(*load_breast_cancer(return_X_y=True)), ax=panels(1))
save("k-curve.png")

wine = load_wine(as_frame=True)
X, y = wine.data[["alcohol", "flavanoids"]], wine.target_names[wine.target]
for k, ax in zip((1, 15), panels(2), strict=True):
    model = knnkit.KNeighborsClassifier(k, scale="standard").fit(X, y)
    knnkit.plot.decision_regions(model, X, y, ax=ax).set_title(f"k = {k}")
save("decision-regions.png")

left, right = panels(2)
model = knnkit.RadiusNeighborsClassifier(0.3).fit(X, y)
knnkit.plot.decision_regions(model, X, y, ax=left).set_title("Classes within a radius of 0.3")
iris = load_iris(as_frame=True).data
sepals, petals = iris.iloc[:, :2], iris["petal length (cm)"]
model = knnkit.KNeighborsRegressor(7).fit(sepals, petals)
knnkit.plot.decision_regions(model, sepals, petals, ax=right).set_title("Regression, k = 7")
save("decision-regions-more.png")

left, right = panels(2)
model = knnkit.KNeighborsClassifier(7, metric="manhattan").fit(X, y)
knnkit.plot.neighborhood(model, [12.9, 2.1], ax=left)
model = knnkit.KNeighborsClassifier(7, scale="standard").fit(wine.data[::2], y[::2])
knnkit.plot.neighborhood(model, wine.data.iloc[21], ax=right)
save("neighborhood.png")
