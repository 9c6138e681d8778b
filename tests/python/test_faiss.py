"""flashkmeans.faiss against FAISS itself."""

import numpy as np
import pytest

import flashkmeans

faiss = pytest.importorskip("faiss")
faiss.omp_set_num_threads(1)

DIMS = 16


@pytest.fixture(scope="module")
def vectors():
    """A base and queries, in overlapping groups, with more variance in the first columns."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, DIMS))[random.integers(200, size=7000)] + random.normal(size=(7000, DIMS)) / 2
    return np.split((rows * np.geomspace(2, 0.5, DIMS)).astype(np.float32), [3000])


def recall(index, base, queries):
    index = faiss.deserialize_index(faiss.serialize_index(index))
    assert index.is_trained
    assert index.ntotal == 0
    index.add_with_ids(base, np.arange(len(base))) if isinstance(index, faiss.IndexIDMap) else index.add(base)
    if ivf := faiss.try_extract_index_ivf(index):
        ivf.nprobe = 2
    return (index.search(queries, 10)[1] == faiss.knn(queries, base, 1, index.metric_type)[1]).any(1).mean()


@pytest.mark.parametrize(
    ("design", "metric"),
    [
        ("IVF64,Flat", "L2"),
        ("IVF64,Flat", "INNER_PRODUCT"),
        ("IDMap,IVF64_HNSW8,SQ4", "L2"),
        ("IVF32,PQ4x4", "L2"),
        ("IVF32,PQ4x4fsr,RFlat", "L2"),
        ("PCA8,PQ2x5np", "L2"),
        ("OPQ4,PQ4x4np", "L2"),
        ("OPQ4_8,IVF32,PQ4x4np", "L2"),
        ("RQ1x5_2x4_Nqint8", "L2"),
        ("IVF32,RQ2x4", "L2"),
    ],
)
def test_an_index_finds_neighbours_as_after_its_own_training(vectors, design, metric):
    theirs, ours = (faiss.index_factory(DIMS, design, getattr(faiss, f"METRIC_{metric}")) for _ in range(2))
    if design.startswith("OPQ"):
        faiss.downcast_VectorTransform(theirs.chain.at(0)).niter = 10
    theirs.train(vectors[0])
    flashkmeans.faiss.train(ours, vectors[0])
    their_recall, our_recall = recall(theirs, *vectors), recall(ours, *vectors)
    print(f"{design}: FAISS {their_recall:.4f}, flashkmeans {our_recall:.4f}")
    assert 0.3 < their_recall < 0.99, "the task must be able to tell good training from bad"
    assert our_recall >= their_recall - 0.025


def test_lists_that_are_there_are_kept_and_tables_are_precomputed(vectors):
    base = vectors[0]
    lists = faiss.IndexFlatL2(DIMS)
    lists.add(base[:8])
    index = faiss.IndexIVFPQ(lists, DIMS, 8, 4, 4)
    flashkmeans.faiss.train(index, base)
    np.testing.assert_array_equal(lists.reconstruct_n(0, 8), base[:8])
    assert index.precomputed_table.size() == 8 * 4 * 16


def test_a_rotation_for_another_kind_of_index_is_orthogonal(vectors):
    index = faiss.index_factory(DIMS, "OPQ2_20,IVF8,Flat")
    flashkmeans.faiss.train(index, vectors[0][:400], method="minibatch")
    rotated = index.chain.at(0).apply(vectors[1])
    np.testing.assert_allclose(np.linalg.norm(rotated, axis=1), np.linalg.norm(vectors[1], axis=1), rtol=1e-5)
    assert index.index.is_trained


def test_an_index_of_another_kind_is_left_to_faiss_with_a_warning(vectors):
    index = faiss.index_factory(DIMS, "SQ8")
    with pytest.warns(flashkmeans.InputWarning, match="FAISS trains this IndexScalarQuantizer"):
        flashkmeans.faiss.train(index, vectors[0])
    assert recall(index, *vectors) > 0.99
    with pytest.raises(ValueError, match="N x 16"):
        flashkmeans.faiss.train(index, vectors[0][:, :3])


@pytest.mark.parametrize("spherical", [False, True])
def test_kmeans_from_the_same_start_is_that_of_faiss(vectors, spherical):
    base, queries = vectors
    theirs, ours = (kind(DIMS, 20, niter=6, spherical=spherical) for kind in (faiss.Kmeans, flashkmeans.faiss.Kmeans))
    for kmeans in (theirs, ours):
        assert kmeans.train(base, init_centroids=base[:20]) == kmeans.obj[-1]
    np.testing.assert_allclose(ours.centroids, theirs.centroids, atol=1e-4, strict=True)
    # Ours is measured after each update, and FAISS's before it.
    assert ours.obj.shape == theirs.obj.shape
    np.testing.assert_allclose(ours.obj[-2], theirs.obj[-1], rtol=0.01)
    assert ours.iteration_stats[-1].keys() == theirs.iteration_stats[-1].keys()
    for got, want in zip(ours.assign(queries), theirs.assign(queries), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-3, strict=True)
    np.testing.assert_array_equal(ours.index.search(queries, 1)[1].ravel(), ours.assign(queries)[1])


def test_kmeans_has_the_parameters_of_faiss(vectors):
    base = vectors[0]
    theirs, ours = faiss.Kmeans(DIMS, 4), flashkmeans.faiss.Kmeans(DIMS, 4, gpu=False)
    assert all(hasattr(ours, name) for name in dir(theirs) if name[0] != "_")
    for name in ("niter", "nredo", "seed", "max_points_per_centroid", "min_points_per_centroid"):
        assert getattr(ours.cp, name) == getattr(theirs.cp, name)
    assert ours.train(base) == pytest.approx(theirs.train(base), rel=0.1), "both take 1,024 of the rows"

    frozen = flashkmeans.faiss.Kmeans(DIMS, 4, frozen_centroids=True, nredo=2, gpu=True)
    frozen.train(base, weights=np.ones(len(base), np.float32), init_centroids=base[:2])
    np.testing.assert_array_equal(frozen.centroids[:2], base[:2])
    quick = flashkmeans.faiss.Kmeans(DIMS, 4, method="minibatch", int_centroids=True)
    assert quick.train(base) == pytest.approx(ours.obj[-1], rel=0.1)
    assert not (quick.centroids % 1).any()
    with pytest.raises(AttributeError):
        flashkmeans.faiss.Kmeans(DIMS, 4, iterations=3)


def test_kmeans_takes_numpy_integers(vectors):
    x = vectors[0][:200]
    given = {"niter": 2, "seed": -3, "max_points_per_centroid": 10}
    plain = flashkmeans.faiss.Kmeans(x.shape[1], 5, **given)
    wrapped = flashkmeans.faiss.Kmeans(x.shape[1], np.int64(5), **{name: np.int64(n) for name, n in given.items()})
    assert wrapped.train(x) == plain.train(x)
