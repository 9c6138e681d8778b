"""A replacement for `sklearn.cluster.KMeans`."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import sklearn.cluster
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from flashkmeans._distances import distance_matrix
from flashkmeans._frameworks import Array
from flashkmeans._kmeans import AutoDevice, assign, fit
from flashkmeans._results import Result

# float64 comes first, since any other type is converted to it. The narrow types are read as they are.
_TYPES = [np.float64, np.float32, np.float16, np.uint8, np.int8]


class KMeans(sklearn.cluster.KMeans):  # type: ignore[misc]
    """`sklearn.cluster.KMeans` with the same arguments, methods and attributes, on a GPU if there is one.

    It computes in float64 whatever the type of X, and never changes X, so `copy_x` and `algorithm` have no effect.
    Its random numbers are its own: a `random_state` repeats its results, not scikit-learn's.
    """

    __module__ = "flashkmeans"

    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> KMeans:
        """Clusters the rows of X. `y` is ignored."""
        self._validate_params()
        X = validate_data(self, X, accept_sparse="csr", dtype=_TYPES)
        if X.shape[0] < self.n_clusters:
            raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={self.n_clusters}.")
        result = self._best_run(X, _weights(sample_weight, X))

        if self.verbose:
            for iteration, inertia in enumerate(result.history.inertia):
                print(f"Iteration {iteration}, inertia {inertia}.")
        if (distinct := np.count_nonzero(result.counts)) < self.n_clusters:
            message = (
                f"Number of distinct clusters ({distinct}) found smaller than n_clusters ({self.n_clusters}). "
                "Possibly due to duplicate points in X."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._exact_centers = result.centroids
        self._n_features_out = self.n_clusters
        self.cluster_centers_ = result.centroids.astype(np.float32 if X.dtype == np.float32 else np.float64)
        self.labels_ = result.labels
        self.inertia_ = result.inertia
        self.n_iter_ = result.iterations
        return self

    def predict(self, X: Array) -> NDArray[np.int32]:
        """The index of each row's nearest centre."""
        labels: NDArray[np.int32] = self._assign(X, None).labels
        return labels

    def score(self, X: Array, y: object = None, sample_weight: Array = None) -> float:
        """Minus the inertia of X."""
        return -float(self._assign(X, sample_weight).inertia)

    def _assign(self, X: Array, sample_weight: Array) -> Result:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=_TYPES, reset=False)
        return assign(X, self._centers(), weights=_weights(sample_weight, X), device=_device())

    def _transform(self, X: Array) -> Array:
        """Serves `transform` and `fit_transform`."""
        X = check_array(X, accept_sparse="csr", dtype=_TYPES)
        centers = self._centers()
        dtype = np.float32 if X.dtype == np.asarray(self.cluster_centers_).dtype == np.float32 else np.float64
        return distance_matrix(X, centers, assign(X, centers, device=_device()).labels, dtype)

    def _centers(self) -> Array:
        """labels_ belong to the float64 centres, so those serve unless the user has set others."""
        centers = np.asarray(self.cluster_centers_)
        exact = getattr(self, "_exact_centers", centers)
        return exact if np.array_equal(exact.astype(centers.dtype), centers) else centers

    def _best_run(self, X: Array, weights: Array) -> Result:
        random_state = check_random_state(self.random_state)
        options: dict[str, Any] = {"max_iter": self.max_iter, "tol": self.tol, "weights": weights, "device": _device()}
        named = isinstance(self.init, str)
        runs = self.n_init
        if runs == "auto":
            runs = 10 if callable(self.init) or (named and self.init == "random") else 1

        if named:
            seed = int(random_state.randint(2**63, dtype=np.uint64))
            return fit(X, self.n_clusters, init=self.init, n_init=runs, seed=seed, **options)
        if callable(self.init):
            floats = X if X.dtype in (np.float32, np.float64) else X.astype(np.float64)
            starts = (self.init(floats, self.n_clusters, random_state=random_state) for _ in range(runs))
            results = (fit(X, init=self._checked_start(start, X), **options) for start in starts)
            return min(results, key=lambda result: result.inertia)
        if runs != 1:
            message = f"Explicit initial center position passed: performing only one init instead of n_init={runs}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return fit(X, init=self._checked_start(self.init, X), **options)

    def _checked_start(self, start: Array, X: Array) -> Array:
        start = check_array(start, dtype=np.float64)
        prefix = f"The shape of the initial centers {start.shape} does not match the number of"
        if start.shape[0] != self.n_clusters:
            raise ValueError(f"{prefix} clusters {self.n_clusters}.")
        if start.shape[1] != X.shape[1]:
            raise ValueError(f"{prefix} features of the data {X.shape[1]}.")
        return start


def _device() -> AutoDevice:
    """OMP_NUM_THREADS and threadpoolctl limit the threads, as they do scikit-learn's."""
    return AutoDevice(_openmp_effective_n_threads(only_physical_cores=False))


def _weights(sample_weight: Array, X: Array) -> Array:
    return None if sample_weight is None else _check_sample_weight(sample_weight, X, dtype=np.float64)
