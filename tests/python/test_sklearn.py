import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("sklearn")
from same import squared_distances
from scipy import sparse
from sklearn import cluster, datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import flashkmeans
from flashkmeans import KMeans, MiniBatchKMeans

EXCUSED = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "as for scikit-learn's own KMeans: seeding draws differently from weighted and from repeated rows",
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_check_estimator(kind):
    results = check_estimator(kind(), expected_failed_checks=EXCUSED)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
@pytest.mark.parametrize("k", [3, 10])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_same_start_gives_the_run_of_scikit_learn(name, k, weighted):
    x = getattr(datasets, f"load_{name}")().data
    start, _ = cluster.kmeans_plusplus(x, k, random_state=0)
    weights = np.random.default_rng(0).random(len(x)) if weighted else None
    ours, theirs = (kind(k, init=start).fit(x, sample_weight=weights) for kind in (KMeans, cluster.KMeans))
    np.testing.assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(x) == pytest.approx(theirs.score(x))


@pytest.mark.parametrize(("rows", "dims", "k", "runs"), [(2000, 2, 30, 150), (2000, 4, 50, 150), (25_000, 2, 20, 100)])
def test_default_seeding_matches_the_mean_inertia_of_scikit_learn(rows, dims, k, runs):
    """The last shape is seeded from a sample. Without its trials, k-means++ is several percent worse on each."""
    x, _ = datasets.make_blobs(rows, dims, centers=k, cluster_std=0.5, random_state=0)
    with threadpool_limits(1):
        theirs = np.mean([cluster.KMeans(k, random_state=seed).fit(x).inertia_ for seed in range(runs)])
    ours = np.mean([flashkmeans.fit(x, k, seed=seed).inertia for seed in range(runs)])
    assert ours < 1.02 * theirs


def test_pipelines_searches_and_pickles(x):
    search = GridSearchCV(make_pipeline(StandardScaler(), KMeans(random_state=0)), {"kmeans__n_clusters": [2, 9]}, cv=2)
    model = pickle.loads(pickle.dumps(search.fit(x).best_estimator_))
    assert type(model[-1]) is KMeans
    assert model[-1].cluster_centers_.dtype == np.float32
    np.testing.assert_array_equal(model.predict(x), model[-1].labels_)
    assert model.transform(x).shape == (len(x), 9)
    assert model.get_feature_names_out()[0] == "kmeans0"


def test_predict_follows_centres_that_the_user_sets(x):
    model = KMeans(2, random_state=0).fit(x)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    np.testing.assert_array_equal(model.predict(x), 1 - model.labels_)


def test_a_callable_init_is_tried_ten_times(x):
    starts = []

    def init(rows, k, random_state):
        starts.append(rows[random_state.choice(len(rows), k, replace=False)])
        return starts[-1]

    model = KMeans(5, init=init, random_state=0).fit(x)
    assert len(starts) == 10
    assert model.inertia_ == min(KMeans(5, init=start).fit(x).inertia_ for start in starts)


@pytest.mark.parametrize(("given", "seen"), [("uint8", "float64"), ("float16", "float64"), ("float32", "float32")])
def test_a_callable_init_gets_floats(x, given, seen):
    types = []
    KMeans(2, init=lambda rows, k, random_state: types.append(rows.dtype) or rows[:k], n_init=1).fit(x.astype(given))
    assert types == [seen]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offsets", [(0, 0), (1.7e9, 1.7e9), (-1e6, 1e6)])
def test_transform_is_accurate_and_agrees_with_predict(dtype, offsets):
    x = (np.random.default_rng(0).normal(size=(2000, 3)) + np.outer(np.tile(offsets, 1000), [1, 0, 0])).astype(dtype)
    model = KMeans(8, random_state=0)
    distances = model.fit_transform(x)
    assert distances.dtype == dtype
    np.testing.assert_array_equal(distances.argmin(1), model.predict(x))
    exact = np.sqrt(squared_distances(x, model._exact_centers))
    np.testing.assert_allclose(distances, exact, rtol=1e-6 if dtype == np.float32 else 1e-11)
    np.testing.assert_array_equal(model.transform(sparse.csr_array(x)), distances)


def test_transform_keeps_apart_what_rounding_would_tie():
    model = KMeans(2, init=[[0, 0], [1, 0]]).fit(np.float32([[0, 0], [1, 0]]))
    rows = np.float32([[0.6, 1e5], [0.5, 1e5]])
    assert model.transform(rows).argmin(1).tolist() == model.predict(rows).tolist() == [1, 0]


def test_limits_on_threads_are_obeyed():
    script = """
import os, numpy, threadpoolctl, flashkmeans
from flashkmeans import KMeans
flashkmeans.list_gpus()  # A GPU's driver starts a thread of its own.
x, before = numpy.random.default_rng(0).random((60000, 32)), len(os.listdir("/proc/self/task"))
for limit in (None, 1, 2):
    with threadpoolctl.threadpool_limits(limit, "openmp"):
        KMeans(64, init="random", n_init=1, max_iter=2).fit(x).predict(x)
    print(1 + len(os.listdir("/proc/self/task")) - before)
    flashkmeans.release_memory()"""
    settings = {"OMP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    threads = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings, text=True)
    assert threads.split() == ["3", "1", "2"]


def test_warnings_and_errors_are_those_of_scikit_learn(x):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        KMeans(3).fit(np.repeat(x[:2], 5, 0))
    with pytest.warns(RuntimeWarning, match="only one init"):
        KMeans(2, init=x[:2], n_init=3).fit(x)
    with pytest.raises(ValueError, match="number of clusters 3"):
        KMeans(3, init=x[:2]).fit(x)


def test_minibatch_fit_beats_that_of_scikit_learn():
    x = datasets.load_digits().data
    ours, theirs = (kind(50, random_state=0).fit(x) for kind in (MiniBatchKMeans, cluster.MiniBatchKMeans))
    assert ours.inertia_ == -ours.score(x) < theirs.inertia_
    np.testing.assert_array_equal(ours.labels_, squared_distances(x, ours.cluster_centers_).argmin(1))
    brief = ours.set_params(max_iter=2, compute_labels=False).fit(x)
    assert (brief.n_iter_, hasattr(brief, "labels_")) == (2, False)
    assert brief.partial_fit(x[:1]).cluster_centers_.shape == (50, 64)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_partial_fit_takes_the_steps_of_scikit_learn(form):
    x, weights = np.random.default_rng(0).normal(size=(600, 5)), np.random.default_rng(1).random(600)
    ours, theirs = (kind(6, init=x[:6], reassignment_ratio=0) for kind in (MiniBatchKMeans, cluster.MiniBatchKMeans))
    for rows in np.split(np.arange(600), [100, 103, 400]):
        for model in (ours, theirs):
            model.partial_fit(form(x[rows]), sample_weight=weights[rows])
        np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
        np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.n_steps_, ours.inertia_) == (4, pytest.approx(theirs.inertia_))


def test_partial_fit_reassigns_a_centre_that_gets_no_rows(x):
    start = np.vstack([x[:3], np.full(12, 1e6)])
    assert set(MiniBatchKMeans(4, init=start, random_state=0).partial_fit(x).labels_) == {0, 1, 2, 3}
