"""Error against k."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..estimators import KNeighborsSearchCV
from .canvas import axes, name_axes


def k_curve(search: KNeighborsSearchCV, *, ax: Axes | None = None) -> Axes:
    """Plot the training and validation error against k, with the best k and the elbow marked.

    Parameters
    ----------
    search : KNeighborsSearchCV
        Fitted. The band is one standard deviation of the error over its folds.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import knnkit
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_wine
    >>> model = knnkit.KNeighborsClassifier(scale="standard")
    >>> search = knnkit.KNeighborsSearchCV(model).fit(*load_wine(return_X_y=True))
    >>> ax = knnkit.plot.k_curve(search, ax=Figure().subplots())
    """
    if not isinstance(search, KNeighborsSearchCV):
        raise TypeError(f"k_curve needs a fitted KNeighborsSearchCV, not {type(search).__name__}")
    k, validation, spread, training, label = search.error_curve()
    ax, dots = axes(ax), "." if len(k) <= 40 else ""
    ax.plot(k, validation, color="C0", marker=dots, label="validation")
    ax.fill_between(k, validation - spread, validation + spread, color="C0", alpha=0.15, lw=0)
    if training is not None:
        ax.plot(k, training, color="C1", marker=dots, label="training")
    ax.axvline(search.best_k_, color="C2", ls="--", label=f"best k = {search.best_k_}")
    elbow, error = search.elbow_k_, validation[k == search.elbow_k_]
    ax.plot([elbow], error, "oC3", ms=12, mew=2, mfc="none", label=f"elbow k = {elbow}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    name_axes(ax, ["k (number of neighbours)", f"error ({label})"])
    ax.legend()
    return ax
