"""--export-table, ids and {stem}."""

import csv
import datetime
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import load, run
from probes import numbers, write_table

X = numbers(300, 4)
VECTORS = pa.array(X.tolist(), pa.list_(pa.float32()))
NAMES = pa.array([f"é{row}" for row in range(len(X))])
FIT = ("-k", 3, "--max-iter", 2, "-o", "out.h5", "--force")


def exported(*words, to="table.parquet"):
    run("fit", *words, *FIT, "--export-table", to)
    if to.endswith(".parquet"):
        return pq.read_table(to)
    with open(to, newline="", encoding="utf-8") as text:
        return list(csv.reader(text))


def assert_holds_the_result(table):
    result = load()
    assert table.schema.names[1:] == ["cluster", "distance"]
    assert table.schema.types[1:] == [pa.int32(), pa.float64()]
    np.testing.assert_array_equal(table["cluster"], result["labels"])
    np.testing.assert_array_equal(table["distance"], result["distances"])


@pytest.mark.parametrize("path", ["in.parquet", "in.arrow", "in.arrows"])
@pytest.mark.parametrize(
    ("ids", "second"),
    [
        (NAMES.cast(pa.large_string()), "é1"),
        (pa.array(["a", None, "b"] * 100).dictionary_encode(), ""),
        (pa.array(-np.arange(300, dtype="i2")), "-1"),
        (pa.array(np.arange(300, dtype="u8") + np.uint64(2**63)), str(2**63 + 1)),
        (pa.array([bytes([255, row % 256]) for row in range(300)]), "ff01"),
        (pa.array([uuid.UUID(int=row).bytes for row in range(300)], pa.uuid()), str(uuid.UUID(int=1))),
        (pa.array([datetime.date(2020, 1, 1) + datetime.timedelta(row) for row in range(300)]), "2020-01-02"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_ids_keep_their_name_type_and_values(path, ids, second):
    write_table(path, {"v": VECTORS, "key": ids}, rows=70)
    table = exported(path, "--id-column", "key")
    assert table.schema[0] == pa.field("key", ids.type)
    assert table["key"].to_pylist() == ids.to_pylist()
    assert_holds_the_result(table)
    assert exported(path, "--id-column", "key", to="table.csv")[2][0] == second


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_categories_of_polars_as_ids(write):
    pl = pytest.importorskip("polars")
    getattr(pl.DataFrame({"key": pl.Series(NAMES).cast(pl.Categorical), "v": X}), write)("in")
    assert exported("in", "--id-column", "key")["key"].to_pylist() == NAMES.to_pylist()
    assert exported("in", "--id-column", "key", to="table.csv")[2][0] == "é1"


def test_rows_are_numbered_where_there_are_no_ids():
    np.save("in.npy", X)
    assert exported("in.npy")["row"].to_pylist() == list(range(len(X)))
    header, *rows = exported("in.npy", to="table.csv")
    assert header == ["row", "cluster", "distance"]
    np.testing.assert_array_equal(np.array(rows, "f8").T, [range(len(X)), load()["labels"], load()["distances"]])
    assert "no ids" in run("fit", "in.npy", *FIT, "--id-column", "key", status=1).stderr


def test_ids_of_more_rows_than_are_written_at_once():
    count = 300_000
    columns = {"key": np.arange(count) * 3, "x": np.arange(count) % 7}
    table = exported(write_table("in.parquet", columns, rows=70_001, data_page_size=1 << 16), "--id-column", "key")
    np.testing.assert_array_equal(table["key"], columns["key"])
    assert_holds_the_result(table)


def test_no_id_becomes_a_formula():
    risky = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1", '=HYPERLINK("a","b")']
    harmless = ['a,"b"\nc', "a=1", "a;=1", "'", ""]
    ids = risky + harmless + NAMES.to_pylist()[13:]
    write_table("in.parquet", {"=key": ids, "v": VECTORS})
    words = ("in.parquet", "--id-column", "=key")
    cells = [row[0] for row in exported(*words, to="table.csv")]
    assert cells == ["'=key", *("'" + cell for cell in risky), *ids[8:]]
    assert "8 ids" in run("fit", *words, *FIT, "--export-table", "table.csv").stderr
    assert exported(*words)["=key"].to_pylist() == ids


@pytest.mark.parametrize(
    ("ids", "kind"),
    [([str(2**62 - 3 * row) for row in range(300)], pa.int64()), ([f"{row:05}" for row in range(300)], pa.string())],
)
def test_ids_in_text(ids, kind):
    lines = (
        ",".join([f"{row[0]:g}", key, *(f"{value:g}" for value in row[1:])]) for key, row in zip(ids, X, strict=True)
    )
    Path("in.csv").write_text("\n".join(["a,key,b,c,d", *lines]))
    for column in ("key", 2):
        assert exported("in.csv", "--id-column", column)["key"].equals(pa.chunked_array([ids]).cast(kind))
        np.testing.assert_array_equal(load()["preview/rows"], X)
    assert "key" in run("fit", "in.csv", *FIT, "--id-column", "code", status=2).stderr


def test_words_are_the_ids_of_word_vectors():
    words = ["the", ",", "1999", *NAMES.to_pylist()[3:]]
    lines = [f"{word} {' '.join(map(str, row / 4))}\n" for word, row in zip(words, X, strict=True)]
    Path("glove.txt").write_text("".join(lines), "utf-8")
    Path("fasttext.vec").write_text("".join(["300 4\n", *lines]), "utf-8")
    records = (word.encode() + b" " + row.tobytes() + b"\n" for word, row in zip(words, X, strict=True))
    Path("word2vec.bin").write_bytes(b"".join([b"300 4\n", *records]))
    for path in ("glove.txt", "fasttext.vec", "word2vec.bin"):
        assert exported(path)["word"].to_pylist() == words


def test_shards_whose_ids_differ_in_type():
    write_table("a.parquet", {"key": pa.array(range(100), pa.int16()), "v": VECTORS[:100]})
    write_table("b.arrow", {"key": pa.array([None, *range(101, 200)]), "v": VECTORS[100:200]})
    write_table("c.parquet", {"key": NAMES[200:], "v": VECTORS[200:]})
    assert exported("a.parquet", "b.arrow", "--id-column", "key")["key"][99:102].to_pylist() == [99, None, 101]
    assert exported("a.parquet", "c.parquet", "--id-column", "key")["key"][99:101].to_pylist() == ["99", "é200"]


@pytest.mark.parametrize(
    ("names", "stems"),
    [
        (["de/a", "de/b", "en/c.snappy"], ["a", "b", "c.snappy"]),
        (["x=1/p", "x=1/q", "x=2/p"], ["x=1/p", "x=1/q", "x=2/p"]),
    ],
)
def test_one_file_for_each_shard(names, stems):
    whole = pa.table({"key": NAMES, "v": [None, *X[1:].tolist()]})
    for name, part in zip(names, (whole[:100], whole[:0], whole[100:]), strict=True):
        write_table(f"in/{name}.parquet", part)
    exports = ("--export-table", "t/{stem}.parquet", "--export-labels", "l/{stem}/{stem}.npy")
    run("fit", "in", *FIT, "--id-column", "key", "--missing", "skip", *exports)
    run("export", "out.h5", "--distances", "d/{stem}.npy")

    tables = [pq.read_table(f"t/{stem}.parquet", partitioning=None) for stem in stems]
    assert [len(table) for table in tables] == [100, 0, 200]
    assert pa.concat_tables(tables)["key"].to_pylist() == NAMES.to_pylist()
    assert_holds_the_result(pa.concat_tables(tables))
    for stem, table in zip(stems, tables, strict=True):
        np.testing.assert_array_equal(np.load(f"l/{stem}/{stem}.npy"), table["cluster"])
        np.testing.assert_array_equal(np.load(f"d/{stem}.npy"), table["distance"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--export-table", "table.npy"), ".parquet or .csv"),
        (("--export-table", "{stem}.json"), ".parquet or .csv"),
        (("--export-table", "in/{stem}.parquet", "--force"), "input"),
        (("--export-table", "in/labels/{stem}.parquet"), "input"),
        (("--export-table", "old/{stem}.parquet"), "--force"),
        (("--export-table", "old/b.parquet/{stem}.parquet"), "old/b.parquet"),
        (("--export-table", "{stem}.csv", "--export-labels", "./{stem}.csv"), "two outputs"),
        (("--export-table", "{stem}.csv", "--export-labels", "b.csv"), "two outputs"),
        (("--export-centroids", "{stem}.npy"), "{stem}"),
        (("--export-table", "table.csv", "--id-column", "cluster"), '"cluster"'),
        (("in/a.parquet", "--export-labels", "{stem}.npy"), "same stem"),
    ],
)
def test_what_cannot_be_exported_is_refused_before_the_work(words, cause):
    for path in ("in/a.parquet", "in/b.parquet", "old/b.parquet"):
        write_table(path, {"cluster": NAMES, "v": VECTORS})
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert cause in run("fit", "in", *words, "-k", 3, "-o", "out.h5", status=None).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_the_nearest_centroids_are_lists_in_parquet():
    np.save("in.npy", numbers(5000, 4))
    run("fit", "in.npy", "-k", 200, "--max-iter", 1, "--nearest", 200, "-o", "out.h5", "--export-table", "t.parquet")
    table, result = pq.read_table("t.parquet"), load()
    assert table.column_names == ["row", "cluster", "distance", "nearest", "nearest_distances"]
    for name in ("nearest", "nearest_distances"):
        np.testing.assert_array_equal(np.stack(table[name].to_numpy()), result[name], strict=True)

    words = ("fit", write_table("in.parquet", {"nearest": [7, 8], "x": [0.0, 1.0]}), "--id-column", "nearest", "-k", 2)
    run(*words, "-o", "out.h5", "--export-table", "plain.parquet")
    refused = run(*words, "-o", "out.h5", "--nearest", 2, "--export-table", "lists.parquet", status=2)
    assert 'cannot be named "nearest"' in refused.stderr
