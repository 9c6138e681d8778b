"""Whatever has a shape and row slices is streamed."""

import time

import numpy as np
import pytest
from same import assert_same

import flashkmeans


class Recorder:
    """Notes the slices that are taken, and refuses two at once."""

    def __init__(self, array):
        self.array, self.shape, self.taken, self.busy = array, array.shape, [], False

    def __getitem__(self, rows):
        assert not self.busy
        self.busy = True
        time.sleep(0.0002)
        self.taken.append(rows)
        self.busy = False
        return self.array[rows]


def test_rows_are_streamed_under_the_budget_in_whole_chunks():
    x = np.random.default_rng(0).random((200_000, 32), np.float32)
    rows = Recorder(x)
    rows.chunks = (1000, 4)
    result = flashkmeans.Plan("cpu", host_memory="16M", threads=4).fit(rows, init=x[:4], max_iter=2)
    assert_same(result, flashkmeans.fit(x, init=x[:4], max_iter=2))
    assert result.memory.streamed_rows > 0
    assert max(taken.stop - taken.start for taken in rows.taken) <= 3000
    assert {taken.start % 1000 for taken in rows.taken} == {0}


@pytest.mark.parametrize("dtype", ["bool", "uint8", ">i2", "int64", "float16", ">f4", "float64"])
def test_hdf5_datasets(x, tmp_path, dtype):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("x", data=x.astype(dtype), chunks=(64, 5), compression="gzip")
        assert_same(flashkmeans.fit(dataset, 4), flashkmeans.fit(x.astype(dtype), 4))
        ragged = flashkmeans.fit(dataset, 1, row_offsets=[0, 100, 600])
        batch = flashkmeans.fit(file.create_dataset("batch", data=x.reshape(2, 300, 12)), 1)
    assert (ragged.counts.tolist(), batch.counts.tolist()) == ([[100], [500]], [[300], [300]])


def test_zarr_arrays(x, tmp_path):
    zarr = pytest.importorskip("zarr")
    stored = zarr.open_array(tmp_path / "x.zarr", mode="w", shape=x.shape, chunks=(128, 6), dtype=x.dtype)
    stored[:] = x
    assert_same(flashkmeans.fit(stored, 4), flashkmeans.fit(x, 4))


def test_a_slice_that_is_wrong_or_fails_ends_the_call(x):
    short = Recorder(x[:500])
    short.shape = x.shape
    with pytest.raises(ValueError, match=r"is \(500, 12\) of float32, but should be"):
        flashkmeans.fit(short, 3)
    with pytest.raises(ValueError, match="masked"):
        flashkmeans.fit(Recorder(np.ma.masked_greater(np.vstack([x, x + 100]), 99)), 3)


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array", "lil_matrix"])
def test_sparse_values_get_the_checks_of_dense_ones(form):
    sparse = getattr(pytest.importorskip("scipy.sparse"), form)
    rows = np.zeros((200_000, 2), np.int64)
    rows[150_000, 1] = 2**53 + 1
    with pytest.raises(ValueError, match="row 150000 holds 9007199254740993"):
        flashkmeans.fit(sparse(rows), 2)
    for dtype in (np.complex128, np.longdouble):
        with pytest.raises(TypeError, match=np.dtype(dtype).name):
            flashkmeans.fit(sparse(np.eye(3, dtype=dtype)), 2)
    with pytest.raises(ValueError, match=r"row 1.*NaN"):
        flashkmeans.fit(sparse([[1], [np.nan]]), 2)
    with pytest.raises(ValueError, match=r"65,?536"):
        flashkmeans.fit(sparse((3, 65_537)), 2)
    assert flashkmeans.fit(sparse(np.eye(3, dtype=bool)), init=sparse(np.eye(3))).inertia == 0
