"""The sparse matrices and the names of the cells in AnnData and 10x files."""

import csv

import h5py
import numpy as np
import pytest
import scipy.sparse
from harness import assert_same, load, run
from probes import ONE_CLUSTER, assert_reads, numbers, refusal

X = numbers(500, 40) * (numbers(500, 40, seed=1) < 20)
X[[0, 77, 499]] = 0
CELLS = [f"cell-{row}" for row in range(len(X))]


def add_arrays(group, matrix, **layout):
    for name in ("data", "indices", "indptr"):
        group.create_dataset(name, data=getattr(matrix, name), **layout)


def write_anndata(matrix, name="X", **layout):
    with h5py.File("in.h5ad", "w") as file:
        group = file.create_group(name)
        group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        add_arrays(group, matrix, **layout)
        file["obs/_index"] = CELLS
        file["obs"].attrs["_index"] = "_index"
    return "in.h5ad"


def exported_ids(*words):
    run("fit", *words, *ONE_CLUSTER, "--export-table", "table.csv", "--force")
    with open("table.csv", newline="") as table:
        title, *ids = (row[0] for row in csv.reader(table))
    return title, ids


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8"])
def test_anndata(kind, dtype):
    assert_reads(X, write_anndata(kind(X.astype(dtype)), chunks=(33,), compression="gzip"))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_no_entries(kind):
    assert_reads(0 * X, write_anndata(kind(0 * X)))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_more_entries_than_are_held_at_once(kind):
    dense = numbers(40_000, 60)
    np.save("dense.npy", dense)
    flags = ("-k", 3, "--init", "random", "--max-iter", 2)
    run("fit", "dense.npy", *flags, "-o", "dense.h5")
    run("fit", write_anndata(kind(dense)), *flags, "--host-memory", "40M", "-o", "out.h5")
    assert_same(load(), load("dense.h5"))


@pytest.mark.parametrize("name", ["matrix", "GRCh38"])
def test_10x_cells_are_the_rows(name):
    genes_by_cells = scipy.sparse.csc_matrix(X.T.astype("i4"))
    for first, end in zip(genes_by_cells.indptr[:-1], genes_by_cells.indptr[1:], strict=True):
        for array in (genes_by_cells.indices, genes_by_cells.data):  # Cell Ranger need not sort them.
            array[first:end] = array[first:end][::-1].copy()
    with h5py.File("in.h5", "w") as file:
        add_arrays(file.create_group(name), genes_by_cells)
        file[f"{name}/shape"] = np.array(genes_by_cells.shape, "i4")
        file[f"{name}/barcodes"] = np.array(CELLS, "S")
    assert_reads(X, "in.h5")
    assert exported_ids("in.h5") == ("barcodes", CELLS)


def test_a_sparse_graph_does_not_hide_the_only_dense_matrix():
    with h5py.File(write_anndata(scipy.sparse.csr_matrix(X), "obsp/distances"), "a") as file:
        file["obsm/X_pca"] = X[:, :3]
    assert_reads(X[:, :3], "in.h5ad")
    assert_reads(X, "in.h5ad", "--dataset", "obsp/distances")


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize(
    ("array", "at", "value", "cause"),
    [
        ("indices", 9, 500, "outside"),
        ("indices", 9, -1, "outside"),
        ("indptr", 9, 1, "ascend"),
        ("indptr", -1, 7, "span"),
    ],
)
def test_damage_is_refused(kind, array, at, value, cause):
    with h5py.File(write_anndata(kind(X)), "a") as file:
        file["X"][array][at] = value
    assert cause in refusal("in.h5ad")


def test_an_entry_given_twice_is_refused():
    matrix = scipy.sparse.csr_matrix(([1.0, 2.0, 3.0], [0, 1, 1], [0, 1, 3]), shape=(2, 2))
    assert "row 1 of /X has column 1 twice" in refusal(write_anndata(matrix))


def test_columns_of_obs_as_ids():
    with h5py.File(write_anndata(scipy.sparse.csr_matrix(X)), "a") as file:
        file["obsm/X_pca"] = X[:, :3]
        file["varm/loadings"] = X[:, :2]
        file["obs/serial"] = np.arange(len(X), dtype="u8") + np.uint64(2**63)
        file["obs/donor/categories"] = ["ann", "bo"]
        file["obs/donor/codes"] = np.arange(len(X), dtype="i1") % 3 - 1
        file["obs/nullable/values"] = CELLS
        file["obs/nullable/mask"] = np.arange(len(X)) == 1
        file["obs/score"] = X[:, 0]
    assert exported_ids("in.h5ad") == exported_ids("in.h5ad", "--dataset", "obsm/X_pca") == ("obs_names", CELLS)
    assert exported_ids("in.h5ad", "--dataset", "varm/loadings")[0] == "row"
    assert exported_ids("in.h5ad", "--id-column", "serial")[1][:2] == [str(2**63), str(2**63 + 1)]
    assert exported_ids("in.h5ad", "--id-column", "donor")[1][:4] == ["", "ann", "bo", ""]
    assert exported_ids("in.h5ad", "--id-column", "nullable")[1][:3] == ["cell-0", "", "cell-2"]
    for unfit in ("score", "absent"):
        assert f"--id-column {unfit}" in refusal("in.h5ad", "--id-column", unfit)


def test_obs_as_an_array_of_records():
    with h5py.File("in.h5ad", "w") as file:
        file["X"] = X
        file["obs"] = np.array([(cell, 7) for cell in CELLS], [("index", "S8"), ("genes", "i8")])
    assert exported_ids("in.h5ad") == ("obs_names", CELLS)


GENES = [f"ID{column}" for column in range(X.shape[1])]


def write_cells(kind, path, order):
    """A file whose genes are in this order."""
    matrix, genes = X[:, order], np.array(GENES, "S")[order]
    with h5py.File(path, "w") as file:
        if kind == "loom":
            file.update({"matrix": matrix.T, "row_attrs/Gene": genes, "col_attrs/CellID": CELLS})
        elif kind == "10x":
            add_arrays(file.create_group("matrix"), scipy.sparse.csc_matrix(matrix.T))
            file["matrix"].update({"shape": matrix.T.shape, "barcodes": CELLS, "features/id": genes})
            file["matrix/features/name"] = ["shared"] * len(genes)
        else:
            file.update({"X": matrix, "var/symbol": genes})
            file["var"].attrs["_index"] = "symbol"
    return path


@pytest.mark.parametrize("kind", ["anndata", "10x", "loom"])
def test_genes_name_the_columns(kind):
    order = np.arange(X.shape[1])
    assert "no feature" not in run("fit", write_cells(kind, "a.h5", order), "-k", 5, "-o", "fitted.h5").stderr
    run("assign", write_cells(kind, "b.h5", order[::-1]), "--centroids", "fitted.h5", "-o", "out.h5")
    np.testing.assert_array_equal(load()["labels"], load("fitted.h5")["labels"])
    assert_reads(X[:, [7, 2]], "b.h5", "--columns", "ID7,ID2")
    assert "column ID39 where a.h5 has ID0" in refusal("a.h5", "b.h5")


def test_numbered_genes_are_no_names():
    with h5py.File(write_anndata(scipy.sparse.csr_matrix(X)), "a") as file:
        file["var/_index"] = [str(column) for column in range(X.shape[1])]
    assert_reads(X[:, [2]], "in.h5ad", "--columns", 3)
