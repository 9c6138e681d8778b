import pickle

import numpy as np
import pytest
from same import assert_same, squared_distances

import flashkmeans


def test_one_iteration_moves_each_centroid_to_the_mean_of_its_rows(x):
    first = squared_distances(x, x[:5]).argmin(1)
    means = np.stack([x[first == k].sum(0, np.float64) / (first == k).sum() for k in range(5)])
    result = flashkmeans.fit(x, init=x[:5], max_iter=1)
    np.testing.assert_array_equal(result.centroids, means, strict=True)
    np.testing.assert_array_equal(result.labels, squared_distances(x, means).argmin(1))
    assert (result.iterations, result.converged) == (1, False)
    assert result.inertia == pytest.approx(squared_distances(x, means).min(1).sum(), rel=1e-13)
    np.testing.assert_array_equal(flashkmeans.fit(x, init=x[:5], max_iter=1, relabel=False).labels, first)


def test_optional_outputs(x):
    plain = flashkmeans.fit(x, 7)
    assert (plain.distances, plain.order, plain.offsets) == (None, None, None)
    result = flashkmeans.fit(x, 7, distances=True, group=True)
    np.testing.assert_allclose(result.distances, squared_distances(x, result.centroids).min(1), rtol=1e-13)
    np.testing.assert_array_equal(result.order, np.argsort(result.labels, kind="stable"))
    np.testing.assert_array_equal(result.offsets, np.cumsum([0, *np.bincount(result.labels)]))


def test_the_report_describes_the_run_and_can_be_pickled(x):
    result = pickle.loads(pickle.dumps(flashkmeans.fit(x, 7, tol=0, device="cpu")))
    assert result.converged
    assert len(result.history) == len(result.seconds.iterations) == result.iterations
    assert result.history.inertia[-1] == pytest.approx(result.inertia)
    assert result.history[-1].changed == 0 < result.history[1].changed
    assert result.seconds.iterating > 0
    assert (result.memory.device, result.memory.resident_rows) == ("cpu", len(x))


def test_options_reach_the_library(x):
    assert not np.array_equal(flashkmeans.fit(x, 7, seed=1).labels, flashkmeans.fit(x, 7, seed=2**64 - 1).labels)
    assert flashkmeans.fit(x, 7, tol=1e9).iterations == 1
    assert flashkmeans.fit(x, 7, n_init=20).inertia < flashkmeans.fit(x, 7).inertia
    assert flashkmeans.fit(x, 7, init="random").inertia != flashkmeans.fit(x, 7).inertia
    np.testing.assert_array_equal(flashkmeans.fit(x, 7, init=x[:3], frozen=2).centroids[:2], x[:2])
    np.testing.assert_allclose(np.linalg.norm(flashkmeans.fit(x, 7, metric="cosine").centroids, axis=1), 1)
    sampled = flashkmeans.fit(x, 7, sample=50)
    assert sampled.counts.sum() == len(x)
    assert sampled.inertia > flashkmeans.fit(x, 7).inertia
    start = np.vstack([x[:2], np.full(12, 1e6)])
    assert flashkmeans.fit(x, init=start, empty="keep").counts[2] == 0 < flashkmeans.fit(x, init=start).counts[2]


def test_whole_weights_are_repeated_rows(x):
    weights = np.arange(len(x)) % 3
    weighted = flashkmeans.fit(x, init=x[:5], weights=weights, tol=0)
    repeated = flashkmeans.fit(np.repeat(x, weights, 0), init=x[:5], tol=0)
    np.testing.assert_array_equal(weighted.centroids, repeated.centroids)
    assert flashkmeans.assign(x, weighted.centroids, weights=weights).inertia == weighted.inertia


def test_dot_picks_the_largest_inner_product(x):
    unit = x[:5] / np.linalg.norm(x[:5].astype(np.float64), axis=1, keepdims=True)
    np.testing.assert_array_equal(flashkmeans.assign(x, x[:5], metric="dot").labels, (x @ unit.T).argmax(1))


def test_each_problem_of_a_batch_equals_its_own_run(x):
    slices = x.reshape(600, 3, 4).transpose(1, 0, 2)
    weights = np.random.default_rng(1).random((3, 600))
    batch = flashkmeans.fit(slices, 5, weights=weights, group=True)
    for problem in range(3):
        single = flashkmeans.fit(slices[problem].copy(), 5, weights=weights[problem], group=True)
        for name in ("centroids", "labels", "counts", "order", "offsets", "inertia", "iterations", "converged"):
            np.testing.assert_array_equal(getattr(batch, name)[problem], getattr(single, name))
        assert len(batch.history[problem]) == single.iterations
    np.testing.assert_array_equal(flashkmeans.assign(slices, batch.centroids).labels, batch.labels)


def test_ragged_batch(x):
    batch = flashkmeans.fit(x, 4, row_offsets=np.array([0, 10, 600]))
    for problem, rows in enumerate([slice(0, 10), slice(10, 600)]):
        single = flashkmeans.fit(x[rows], 4)
        np.testing.assert_array_equal(batch.centroids[problem], single.centroids)
        np.testing.assert_array_equal(batch.labels[rows], single.labels)


def test_lists_sparse_matrices_and_odd_numpy_arrays(x):
    sparse = pytest.importorskip("scipy.sparse")
    read_only = x.copy()
    read_only.flags.writeable = False
    misaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    expected = flashkmeans.fit(x, 5)
    for form in (x.tolist(), sparse.coo_matrix(x), x.astype(">f4"), np.asfortranarray(x), read_only, misaligned):
        assert_same(flashkmeans.fit(form, 5), expected)
    assert_same(flashkmeans.fit(x[::-1], 5), flashkmeans.fit(x[::-1].copy(), 5))
    repeated = flashkmeans.fit(np.broadcast_to(x, (2, *x.shape)), 5)
    np.testing.assert_array_equal(repeated.labels, [expected.labels] * 2)


def test_files(x, tmp_path):
    pytest.importorskip("flashkmeans._files", reason="built without the file readers")
    h5py = pytest.importorskip("h5py")
    weights = np.arange(len(x), dtype=np.float64)
    for name, values in {"a": x[:250], "b": x[250:], "start": x[:5], "weights": weights}.items():
        np.save(tmp_path / f"{name}.npy", values)
    with h5py.File(tmp_path / "two.h5", "w") as file:
        file["these"], file["those"] = x, x + 1

    expected = flashkmeans.fit(x, init=x[:5], weights=weights)
    options = {"init": str(tmp_path / "start.npy"), "weights": tmp_path / "weights.npy"}
    assert_same(flashkmeans.fit([tmp_path / "a.npy", tmp_path / "b.npy"], **options), expected)
    assert_same(flashkmeans.fit(tmp_path / "two.h5", dataset="these", **options), expected)
    with pytest.raises(OSError, match=r"missing\.h5"):
        flashkmeans.fit(tmp_path / "missing.h5", 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": None}, "give k"),
        ({"k": 0}, "k is 0"),
        ({"k": 10**12}, "number of rows, 600"),
        ({"metric": "manhattan"}, "l2 cosine dot"),
        ({"init": "best"}, "init is 'best'"),
        ({"init": np.zeros((5, 3))}, "12"),
        ({"init": np.zeros(12)}, "K x D"),
        ({"seed": -1}, "seed"),
        ({"tol": -1}, "tol"),
        ({"weights": np.ones(5)}, "one value for each row"),
        ({"weights": -np.ones(600)}, "weight"),
        ({"row_offsets": [0, 700]}, "offsets"),
        ({"row_offsets": [0]}, "row_offsets"),
        ({"device": "tpu"}, "tpu"),
        ({"dataset": "train"}, "not a file"),
    ],
)
def test_wrong_options_are_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        flashkmeans.fit(x, **{"k": 5, **options})


def test_counts_may_be_written_as_floats(x):
    counts = {"k": 5, "sample": 100, "max_iter": 3, "n_init": 2, "seed": 7}
    floats = {name: float(count) for name, count in counts.items()}
    assert_same(flashkmeans.Plan(threads=1.0, host_memory=1e9).fit(x, **floats), flashkmeans.fit(x, **counts))


@pytest.mark.parametrize("name", ["k", "sample", "max_iter", "n_init", "seed", "frozen", "tol", "metric", "empty"])
@pytest.mark.parametrize("value", [-0.5, "many", [1], float("nan"), -(10**30)])
def test_an_option_of_the_wrong_kind_gets_a_short_error(x, name, value):
    with pytest.raises((TypeError, ValueError), match=rf"^{name}\b.{{,100}}$"):
        flashkmeans.fit(x, **{"k": 5, name: value})


def test_a_sample_may_be_a_share(x):
    assert_same(flashkmeans.fit(x, 5, sample="12.5%"), flashkmeans.fit(x, 5, sample=75))
    with pytest.raises(ValueError, match="at most 100%"):
        flashkmeans.fit(x, 5, sample="101%")


def test_an_unknown_option_is_refused(x):
    with pytest.raises(TypeError, match="'max_iters'"):
        flashkmeans.fit(x, 5, max_iters=3)


def test_wrong_rows_are_named(x):
    with pytest.raises(ValueError, match=r"shape is \(600,\)"):
        flashkmeans.fit(x[:, 0], 5)
    with pytest.raises(ValueError, match="a list of arrays is a batch"):
        flashkmeans.fit([x, x[:9]], 5)
    with pytest.raises(TypeError, match="complex64"):
        flashkmeans.fit(x * 1j, 5)
    with pytest.raises(ValueError, match="masked"):
        flashkmeans.fit(np.ma.masked_equal(x, 7), 5)
    x[417, 3] = np.nan
    with pytest.raises(ValueError, match=r"row 417.*NaN"):
        flashkmeans.fit(x, 5)
