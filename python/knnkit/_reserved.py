"""The built-in names that no plugin can take over.

These are the names of the first release, and the list never grows. A name that came later yields to
a plugin's, so that an upgrade of knnkit never changes what a program means by it.
"""

_NAMES = {
    "metric": """
        braycurtis c canberra cb cblock ch cheb cheby chebychev chebyshev chi2 chi_squared cityblock
        co correlation cos cosine dice e eu euclid euclidean gower h ha hamm hamming hamming_count
        haversine hellinger infinity inner_product j ja jacc jaccard jensenshannon js l1 l2 m mah
        mahal mahalanobis manhattan matching mi minkowski nan_euclidean p pnorm rogerstanimoto
        russellrao s se seuclidean sokalmichener sokalsneath sqe sqeuclid sqeuclidean tanimoto yule
        """,
    "weighting": "distance gaussian uniform",
    "distance tie policy": "all first last random",
    "vote tie policy": "abstain largest nearest prior random smallest",
}
RESERVED = frozenset((kind, name) for kind, names in _NAMES.items() for name in names.split())
