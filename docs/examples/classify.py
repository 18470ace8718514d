"""Classify handwritten digits, with k and the weighting chosen by cross-validation.

The data is scikit-learn's copy of the UCI set "Optical Recognition of Handwritten Digits",
created by E. Alpaydin.
"""

import knnkit
from sklearn.datasets import load_digits
from sklearn.metrics import classification_report, confusion_matrix
from sklearn.model_selection import train_test_split

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

grid = {"n_neighbors": range(1, 16, 2), "weights": ["uniform", "distance"]}
search = knnkit.KNeighborsSearchCV(knnkit.KNeighborsClassifier(), grid).fit(X_train, y_train)
predicted = search.predict(X_test)

print(search.best_estimator_.index_)
print(f"Chosen by cross-validation: {search.best_params_}\n")
print("Classification report")
print(classification_report(y_test, predicted, digits=3))
print("Confusion matrix (rows: true digit, columns: predicted digit)")
print(confusion_matrix(y_test, predicted))
