"""Rows that are null, hold a null or NaN, or have another length: refused by name, or left out with --missing skip."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from harness import PROGRAM, assert_same, load, run
from probes import SCATTERED, numbers, refusal, write_table

X = numbers(900, 4)
FIT = ("-k", 3, "--max-iter", 3, "--distances", "--lists")
FLAWS = [
    ("is null or empty", None),
    ("is null or empty", []),
    ("holds a null", [1, None, 1, 1]),
    ("has 3 values, not 4", [1] * 3),
    ("has 9 values, not 4", [1] * 9),
]
each_container = pytest.mark.parametrize("path", ["in.parquet", "in.arrow"])


def with_flaws(flaws, kind="float32"):
    return {
        "v": pa.array(
            [flaws.get(row, values) for row, values in enumerate(X.tolist())], pa.list_(pa.type_for_alias(kind))
        )
    }


def assert_skips(rows, *words, weights=None, **options):
    """The result is that of the other rows alone, in the files' numbering."""
    kept = np.delete(np.arange(len(X)), list(rows))
    np.save("kept.npy", X[kept])
    if weights is not None:
        np.save("kept_weights.npy", weights[kept])
    run("fit", "kept.npy", *FIT, "-o", "kept.h5", *(() if weights is None else ("--weights", "kept_weights.npy")))
    summary = json.loads(run("fit", *words, *FIT, "--missing", "skip", "-o", "out.h5", "--json", **options).stdout)
    assert (summary["rows"], summary["skipped_rows"]) == (len(X), len(rows))

    want, got = load("kept.h5"), load()
    assert (got["labels"][list(rows)] == -1).all() and np.isnan(got["distances"][list(rows)]).all()
    assert_same(
        {**got, "labels": got["labels"][kept], "distances": got["distances"][kept]}, want, "distances", "offsets"
    )
    np.testing.assert_array_equal(got["order"], kept[want["order"]])
    np.testing.assert_array_equal(got["preview/row_numbers"], kept)
    np.testing.assert_array_equal(got["preview/labels"], want["labels"])


@each_container
@pytest.mark.parametrize(("fault", "row"), FLAWS)
def test_a_flaw_is_refused_with_its_file_and_row(path, fault, row):
    for at in (0, 617):
        write_table(path, with_flaws({at: row}), rows=400)
        assert f'{path}: row {at} of "v" {fault}' in refusal(path, *SCATTERED)


def test_flaws_that_cancel_out_in_the_footer():
    flaws = {100: [1] * 8, 700: [1] * 2, 701: [1] * 2}
    write_table("in.parquet", with_flaws(flaws))
    assert "row 100 " in refusal("in.parquet", "--threads", 1)
    assert_skips(flaws, "in.parquet", *SCATTERED)


@each_container
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["float32", "uint8", "int64", "float64"])))
def test_random_flaws_are_skipped(path, seed, kind):
    rng = np.random.default_rng(seed)
    rows = {0, 1, 899, *rng.choice(900, 100 * seed + 5).tolist(), *range(300, 300 + 80 * seed)}
    flaws = {row: FLAWS[rng.integers(len(FLAWS))][1] for row in rows}
    assert_skips(flaws, write_table(path, with_flaws(flaws, kind), rows=400), *SCATTERED)


@each_container
def test_nulls_in_number_columns(path):
    columns = {f"c{j}": pa.array(X[:, j].astype("i2"), mask=np.arange(len(X)) == 200 * j + 5) for j in range(4)}
    assert 'row 205 of "c1" is null' in refusal(write_table(path, columns), "--columns", "c1")
    assert_skips([5, 205, 405, 605], path)


def test_a_shard_of_nothing_but_nulls():
    table = pa.table(with_flaws(dict.fromkeys(range(200))))
    for name, part in (("a", table[:200]), ("b", table[200:])):
        write_table(f"in/{name}.parquet", part)
    assert "in/a.parquet: row 0 " in refusal("in")
    assert "none is left" in refusal("in/a.parquet", "--missing", "skip")
    assert_skips(range(200), "in")


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8"])
def test_nan_in_an_array_with_weights(dtype):
    values, weights = X.astype(dtype), X[:, 0] + 1
    values[[3, 500], [0, 3]] = weights[500] = np.nan
    np.save("in.npy", values)
    np.save("weights.npy", weights)
    assert_skips([3, 500], "in.npy", "--weights", "weights.npy", weights=weights)
    values[600, 1] = np.inf
    np.save("in.npy", values)
    assert "row 600 " in refusal("in.npy", "--missing", "skip")


def test_missing_cells_in_text():
    lines = [",".join(f"{value:g}" for value in row) for row in X]
    flaws = {0: ",,,", 1: "NA,1,1,1", 40: "1,,1,1", 41: ",,,", 500: "1,1,1,nan", 899: "1,1,1,"}
    Path("in.csv").write_text("\n".join(["a,b,c,d", *(flaws.get(row, line) for row, line in enumerate(lines))]) + "\n")
    assert "--missing skip" in refusal("in.csv")
    assert_skips(flaws, "in.csv")

    flaws = {0: "[1, 1]", 7: "", 8: "[]", 9: "[1, nan, 1, 1]"}
    cells = (f'row{row},"{flaws.get(row, f"[{line}]")}"' for row, line in enumerate(lines))
    Path("lists.csv").write_text("\n".join(["name,v", *cells]))
    assert_skips(flaws, "lists.csv")
    Path("bad.csv").write_text("a,b\n1,2\n3,12kg\n4,5\n")
    assert "12kg" in refusal("bad.csv", "--missing", "skip")


def test_the_other_commands_take_such_a_result():
    write_table("in.parquet", with_flaws({5: None, 6: None}))
    assert "2 rows with a missing value" in run("fit", "in.parquet", *FIT, "--missing", "skip", "-o", "out.h5").stdout
    assert "2 rows with a missing value" in run("info", "out.h5").stdout
    run("report", "out.h5", "-o", "report.html")
    run("export", "out.h5", "--labels", "labels.npy")
    run("assign", "in.parquet", "--centroids", "out.h5", "--missing", "skip", "--export-labels", "again.npy")
    assert np.load("labels.npy").tolist() == np.load("again.npy").tolist() == load()["labels"].tolist()
    assert "--missing" in run("quantize", "in.parquet", "--missing", "skip", "-o", "codes.h5", status=2).stderr


@pytest.mark.skipif(
    not (shutil.which("mpirun") and (PROGRAM.parent / "libflashkmeans_mpi.so").exists()), reason="no MPI"
)
def test_ranks_share_the_kept_rows():
    flaws = dict.fromkeys([0, *range(280, 330), 899])
    launcher = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3")
    assert_skips(flaws, write_table("in.parquet", with_flaws(flaws)), launcher=launcher)
