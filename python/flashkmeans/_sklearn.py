"""Replacements for scikit-learn's `KMeans` and `MiniBatchKMeans`."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.cluster
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from flashkmeans import _core
from flashkmeans._distances import distance_matrix
from flashkmeans._frameworks import Array
from flashkmeans._kmeans import AutoDevice, assign, fit
from flashkmeans._results import Result
from flashkmeans._slices import dense

# float64 comes first, since any other type is converted to it. The narrow types are read as they are.
_TYPES = [np.float64, np.float32, np.float16, np.uint8, np.int8]


class _Estimator:
    """What both estimators do alike. It precedes scikit-learn's class among their bases."""

    n_clusters: int
    init: Any
    n_init: Any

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

    def _training_rows(self: Any, X: Array) -> Array:
        self._validate_params()
        X = validate_data(self, X, accept_sparse="csr", dtype=_TYPES)
        if X.shape[0] < self.n_clusters:
            raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={self.n_clusters}.")
        return X

    def _best_run(self, X: Array, random_state: Any, usual_runs: int, **options: Any) -> Result:
        """`usual_runs` is what `n_init="auto"` means for a random or callable `init`."""
        options["device"] = _device()
        named = isinstance(self.init, str)
        runs = self.n_init
        if runs == "auto":
            runs = usual_runs if callable(self.init) or (named and self.init == "random") else 1
        if named or options.get("method") == "minibatch":
            options["seed"] = int(random_state.randint(2**63, dtype=np.uint64))

        if named:
            return fit(X, self.n_clusters, init=self.init, n_init=runs, **options)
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

    def _keep_centers(self, centers: Array, X: Array) -> None:
        self._exact_centers = centers
        self._n_features_out = self.n_clusters
        self.cluster_centers_: Array = centers.astype(np.float32 if X.dtype == np.float32 else np.float64)

    def _keep_labels(self, result: Result) -> None:
        self.inertia_ = result.inertia
        if result.labels is None:
            vars(self).pop("labels_", None)
        else:
            self.labels_ = result.labels


class KMeans(_Estimator, sklearn.cluster.KMeans):  # type: ignore[misc]
    """`sklearn.cluster.KMeans` with the same arguments, methods and attributes, on a GPU if there is one.

    It computes in float64 whatever the type of X, and never changes X, so `copy_x` and `algorithm` have no effect.
    Its random numbers are its own: a `random_state` repeats its results, not scikit-learn's.
    """

    __module__ = "flashkmeans"

    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> KMeans:
        """Clusters the rows of X. `y` is ignored."""
        X = self._training_rows(X)
        options = {"max_iter": self.max_iter, "tol": self.tol, "weights": _weights(sample_weight, X)}
        result = self._best_run(X, check_random_state(self.random_state), 10, **options)

        if self.verbose:
            for iteration, inertia in enumerate(result.history.inertia):
                print(f"Iteration {iteration}, inertia {inertia}.")
        if (distinct := np.count_nonzero(result.counts)) < self.n_clusters:
            message = (
                f"Number of distinct clusters ({distinct}) found smaller than n_clusters ({self.n_clusters}). "
                "Possibly due to duplicate points in X."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._keep_centers(result.centroids, X)
        self._keep_labels(result)
        self.n_iter_ = result.iterations
        return self


class MiniBatchKMeans(_Estimator, sklearn.cluster.MiniBatchKMeans):  # type: ignore[misc]
    """`sklearn.cluster.MiniBatchKMeans` with the same arguments, methods and attributes, on a GPU if there is one.

    `fit` is `flashkmeans.fit(method="minibatch")`, with at most `max_iter` epochs. It chooses its own start, batches
    and length, so `batch_size`, `tol`, `max_no_improvement`, `init_size` and `reassignment_ratio` do not change it.
    """

    __module__ = "flashkmeans"

    def fit(self, X: Array, y: object = None, sample_weight: Array = None) -> MiniBatchKMeans:
        """Clusters the rows of X. `y` is ignored."""
        X = self._training_rows(X)
        rows, dims = X.shape
        weights = _weights(sample_weight, X)
        epochs = min(_core.default_epochs(rows, dims, self.n_clusters), self.max_iter)
        options = {"method": "minibatch", "epochs": epochs, "weights": weights, "relabel": self.compute_labels}
        self._random_state = check_random_state(self.random_state)
        result = self._best_run(X, self._random_state, 1, **options)

        if self.verbose:
            for point, inertia in enumerate(result.history.inertia, 1):
                print(f"Epoch {epochs * point / len(result.history):.3g}, estimated inertia {inertia}.")
        self._keep_centers(result.centroids, X)
        self._keep_labels(result)
        self.n_iter_ = math.ceil(epochs)
        self.n_steps_ = math.ceil(epochs * rows / self.batch_size)
        if result.labels is None:
            self._masses = np.full(self.n_clusters, (rows if weights is None else weights.sum()) / self.n_clusters)
        else:
            self._masses = np.bincount(result.labels, weights, self.n_clusters).astype(np.float64)
        self._rows_since_reassignment = 0
        return self

    def partial_fit(self, X: Array, y: object = None, sample_weight: Array = None) -> MiniBatchKMeans:
        """Makes each centre the mean of all the rows that were nearest to it when they came. The first call seeds."""
        is_first = not hasattr(self, "_masses")
        X = (
            self._training_rows(X)
            if is_first
            else validate_data(self, X, accept_sparse="csr", dtype=_TYPES, reset=False)
        )
        rows = X.shape[0]
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if is_first:
            self._random_state = check_random_state(self.random_state)
            self._keep_centers(self._best_run(X, self._random_state, 3, max_iter=0, weights=weights).centroids, X)
            self._masses, self._rows_since_reassignment, self.n_steps_ = np.zeros(self.n_clusters), 0, 0

        centers = np.array(self._centers(), np.float64)
        labels = assign(X, centers, device=_device()).labels
        members = scipy.sparse.csr_array((weights, (labels, np.arange(rows))), shape=(len(centers), rows))
        gained = np.bincount(labels, weights, len(centers))
        self._masses = self._masses + gained
        moved = gained > 0
        pulls = dense(members @ X.astype(np.float64, copy=False)) - gained[:, None] * centers
        centers[moved] += pulls[moved] / self._masses[moved, None]
        self._reassign_light_centers(centers, X, weights)

        self._keep_centers(centers, X)
        if self.compute_labels:
            self._keep_labels(assign(X, centers, weights=weights, device=_device()))
        self.n_steps_ += 1
        return self

    def _reassign_light_centers(self, centers: Array, X: Array, weights: Array) -> None:
        """Moves those below `reassignment_ratio` of the heaviest to random rows, once all have had their chance."""
        self._rows_since_reassignment += X.shape[0]
        if self._masses.all() and self._rows_since_reassignment < 10 * len(centers):
            return
        self._rows_since_reassignment = 0
        candidates = np.flatnonzero(weights)
        limit = min(self.reassignment_ratio, 1) * self._masses.max()
        count = min(int(np.count_nonzero(self._masses < limit)), len(candidates) // 2)
        if count > 0:
            by_mass = np.argsort(self._masses, kind="stable")
            centers[by_mass[:count]] = dense(X[self._random_state.choice(candidates, count, replace=False)])
            self._masses[by_mass[:count]] = self._masses[by_mass[count]]


def _device() -> AutoDevice:
    """OMP_NUM_THREADS and threadpoolctl limit the threads, as they do scikit-learn's."""
    return AutoDevice(_openmp_effective_n_threads(only_physical_cores=False))


def _weights(sample_weight: Array, X: Array) -> Array:
    return None if sample_weight is None else _check_sample_weight(sample_weight, X, dtype=np.float64)
