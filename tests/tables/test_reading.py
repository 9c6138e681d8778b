"""Parquet and Arrow files give the values that were written, or a refusal with the cause."""

import json
import random
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import PROGRAM, assert_same, load, run, start
from probes import ONE_CLUSTER, SCATTERED, assert_reads, numbers, refusal, write_table

X = numbers(900, 6)
VECTORS = pa.array(X.tolist(), pa.list_(pa.float32()))
NAMES = pa.array([f"row {row}" for row in range(len(X))])
each_container = pytest.mark.parametrize("path", ["in.parquet", "in.arrow", "in.arrows"])


@each_container
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_every_number_type_keeps_its_extremes(path, dtype):
    values = X.astype(dtype)
    if values.dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values[500, :2] = max(limits.min, -(2**53)), min(limits.max, 2**53)
    lists = pa.ListArray.from_arrays(range(0, X.size + 1, 6), values.ravel())
    assert_reads(values, write_table(path, {"name": NAMES, "v": lists}, rows=400))


@each_container
@pytest.mark.parametrize(
    "column",
    [
        VECTORS.cast(pa.large_list(pa.float64())),
        VECTORS.cast(pa.list_(pa.float32(), 6)),
        VECTORS.cast(pa.list_(pa.field("item", pa.float32(), nullable=False))),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(-1, 2, 3)),
        pa.array(X.reshape(-1, 3, 2).tolist()),
        pa.StructArray.from_arrays([NAMES, VECTORS], ["model", "values"]),
    ],
    ids=["large", "fixed", "required", "tensor", "nested", "struct"],
)
def test_every_kind_of_list(path, column):
    tags = pa.array([[{"key": "a", "count": 1}]] * len(X))
    assert_reads(X, write_table(path, {"tags": tags, "kind": NAMES.dictionary_encode(), "v": column}, rows=333))


@pytest.mark.parametrize(
    ("path", "options"), [("in.arrow", {}), ("in.parquet", {}), ("in.parquet", {"store_decimal_as_integer": True})]
)
@pytest.mark.parametrize(
    "kind", [pa.decimal32(7, 3), pa.decimal64(18, 5), pa.decimal128(9, 2), pa.decimal128(38, 30)], ids=str
)
def test_decimals_are_rounded_as_their_text_is(path, options, kind):
    draw = random.Random(0).randrange
    rows = [[Decimal(f"{draw(1 - 10**kind.precision, 10**kind.precision)}e-{kind.scale}") for _ in row] for row in X]
    assert_reads(np.array(rows, "f8"), write_table(path, {"v": pa.array(rows, pa.list_(kind))}, **options))


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": codec} for codec in ("none", "snappy", "gzip", "zstd", "lz4", "brotli")),
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 390},
        {"use_dictionary": False, "use_byte_stream_split": True},
        {"data_page_version": "2.0", "write_page_index": True, "write_page_checksum": True},
        {"version": "1.0", "use_compliant_nested_type": False, "store_schema": False},
    ],
    ids=str,
)
def test_parquet_encodings(options):
    assert_reads(X, write_table("in.parquet", {"v": VECTORS}, rows=700, **options))


@pytest.mark.parametrize("path", ["in.arrow", "in.arrows"])
@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_compressed_batches(path, codec):
    assert_reads(X, write_table(path, {"v": VECTORS}, rows=250, compression=codec))


def test_rows_that_span_pages():
    fixtures = Path(__file__).parent / "fixtures"
    want = np.arange(200 * 7).reshape(200, 7) % 251
    assert_reads(want, fixtures / "rows-span-pages.parquet", "--dataset", "whole")
    assert "row 150 " in refusal(fixtures / "rows-span-pages.parquet", "--dataset", "holed", *SCATTERED)


def test_pandas_leaves_its_index_out():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=list("abcdef"), index=np.arange(len(X)) ** 2).assign(kind="x")
    frame.to_parquet("numbers.parquet")
    frame.rename_axis("key").to_parquet("named.parquet")
    frame.reset_index(drop=True).assign(v=list(X)).to_feather("vectors.feather")
    for path in ("numbers.parquet", "named.parquet", "vectors.feather"):
        assert_reads(X, path)


def test_polars():
    polars = pytest.importorskip("polars")
    for kind in (polars.List(polars.Float32), polars.Array(polars.Float32, 6)):
        frame = polars.DataFrame({"name": NAMES.to_pylist(), "v": polars.Series(X.tolist(), dtype=kind)})
        frame.write_parquet("in.parquet", row_group_size=400, data_page_size=1000)
        frame.write_ipc("in.arrow")
        frame.write_ipc_stream("in.arrows", compression="zstd")
        for path in ("in.parquet", "in.arrow", "in.arrows"):
            assert_reads(X, path, "--id-column", "name")


@pytest.mark.parametrize("query", ["name, v", "v::FLOAT[6] AS v", "v::DECIMAL(6, 1)[] AS v", "v::UTINYINT[] AS v"])
def test_duckdb(query):
    duckdb = pytest.importorskip("duckdb")
    rows = duckdb.from_arrow(pa.table({"name": NAMES, "v": VECTORS}))
    rows.select(query).write_parquet("in.parquet")
    assert_reads(X, "in.parquet")


@each_container
def test_number_columns_of_several_types(path):
    kinds = ["u1", "i2", "f2", "f4", "i8", "f8"]
    columns = {f"c{j}": X[:, j].astype(kind) for j, kind in enumerate(kinds)}
    write_table(path, {"key": range(len(X)), "name": NAMES, **columns}, rows=400)
    assert_reads(X, path, "--id-column", "key")
    assert_reads(X[:, [3, 0]], path, "--columns", "c3,c0")
    assert_reads(X[:, 1:], path, "--drop-columns", "key,c0")
    assert '"key"' in run("fit", path, *ONE_CLUSTER).stderr
    assert "string" in refusal(path, "--columns", "c0,name")
    assert "never clustered" in refusal(path, "--columns", "key", "--id-column", "key")


def test_choice_among_vector_columns():
    write_table("in.parquet", {"name": NAMES, "text": VECTORS, "image": VECTORS[::-1], "size": X[:, 0]})
    assert "--dataset" in refusal("in.parquet")
    assert "image" in refusal("in.parquet", "--dataset", "audio")
    assert "nested" in refusal("in.parquet", "--dataset", "text", "--id-column", "image")
    assert "together" in refusal("in.parquet", "--columns", "text,size")
    assert_reads(X[::-1], "in.parquet", "--dataset", "image")
    assert_reads(X, "in.parquet", "--drop-columns", "image")
    assert_reads(X[:, 1:3], "in.parquet", "--dataset", "text", "--columns", "2-3")
    listed = json.loads(run("info", "in.parquet", "--json").stdout)["files"][0]["arrays"]
    assert [column["name"] for column in listed] == ["name", "text", "image", "size"]


def test_weights_and_centroids_come_from_tables_too():
    write_table("in.parquet", {"v": VECTORS, "weights": X[:, 0]})
    write_table("start.arrow", {"v": VECTORS[:1]})
    run("fit", "in.parquet", "--weights", "in.parquet", "--init", "start.arrow", "-o", "out.h5")
    np.testing.assert_allclose(load()["centroids"][0], np.average(X.astype("f8"), 0, X[:, 0]), rtol=1e-14)


@pytest.mark.parametrize(
    "options",
    [{"compression": "none"}, {"compression": "none", "use_dictionary": False}, {"data_page_version": "2.0"}, {}],
    ids=str,
)
@pytest.mark.parametrize("page_bytes", [3000, 60_000])
def test_reads_that_pass_over_rows_within_a_page(options, page_bytes):
    rows = np.random.default_rng(0).random((6000, 8), "f4")
    np.save("in.npy", rows)
    columns = {"v": pa.array(rows.tolist(), pa.list_(pa.float32()))}
    write_table(
        "in.parquet", columns, rows=3000, data_page_size=page_bytes, dictionary_pagesize_limit=70_000, **options
    )
    for seed in range(4):
        flags = ("-k", 2, "--sample", "70%", "--max-iter", 1, "--seed", seed, "--block-rows", 9, "--threads", 1)
        run("fit", "in.npy", *flags, "-o", "npy.h5")
        run("fit", "in.parquet", *flags, "-o", "out.h5")
        assert_same(load(), load("npy.h5"))


def test_partitioned_folders():
    cuts = {
        "day=2/lang=de/part-0": (0, 10),
        "day=2/lang=en/part-0": (10, 10),
        "day=10/part-0": (10, 500),
        "z": (500, 900),
    }
    for name, (first, end) in cuts.items():
        write_table(f"in/{name}.parquet", {"v": VECTORS[first:end]})
    write_table("in/_temporary/0/part-0.parquet", {"v": VECTORS})
    write_table("in/day=3/untyped.parquet", {"v": pa.nulls(0)})
    pq.write_metadata(pa.schema({"v": VECTORS.type}), "in/_common_metadata")
    for litter in ("_SUCCESS", "README.md", "day=10/.part-0.parquet.crc", "day=10/_committed_17"):
        Path("in", litter).write_text("litter")
    Path("in/day=2/again").symlink_to("..")
    assert_reads(X, "in")
    Path("in/z.parquet").unlink()
    assert_reads(X[:500], "in")
    Path("in/_delta_log").mkdir()
    assert "Delta" in refusal("in")


def test_the_cache_of_a_hugging_face_data_set_is_no_shard():
    write_table("in/train/data-00000-of-00001.arrow", {"v": VECTORS})
    write_table("in/train/cache-1a2b.arrow", {"v": VECTORS})
    assert_reads(np.concatenate([X, X]), "in")
    Path("in/train/dataset_info.json").write_text("{}")
    assert_reads(X, "in")
    assert_reads(X, "in/train")


def test_a_partition_named_as_in_the_manual_of_pandas():
    write_table("in/day=1/part.parquet.gzip", {"v": VECTORS}, compression="gzip")
    assert_reads(X, "in")


def test_folders_that_cannot_be_read_whole():
    write_table("gap/data/train-00000-of-00002.parquet", {"v": VECTORS})
    assert "a shard is missing" in refusal("gap")
    write_table("gap/data/test-00000-of-00001.parquet", {"v": VECTORS})
    assert "train-00000-of-00002.parquet is one of 2" in refusal("gap")
    assert "train-00000-of-00002.parquet is one of 2" in refusal("gap/data")
    write_table("empty/a.parquet", {"v": VECTORS[:0]})
    assert "no rows" in refusal("empty")
    write_table("mixed/a.parquet", {"v": VECTORS})
    write_table("mixed/b.parquet", {"v": [[1.0, 2.0]]})
    assert "2 dimensions" in refusal("mixed")


def test_tables_below_other_data_are_left_alone():
    write_table("in/old/a.parquet", {"v": VECTORS[::-1]})
    np.save("in/rows.npy", X)
    assert_reads(X, "in")


@each_container
def test_a_truncated_file_is_refused(path):
    whole = Path(write_table(path, {"v": VECTORS}, rows=400))
    whole.write_bytes(whole.read_bytes()[:-900])
    assert path in refusal(path)


def test_a_page_that_fails_its_checksum_is_refused():
    plain = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = Path(write_table("in.parquet", {"v": VECTORS}, **plain))
    path.write_bytes(path.read_bytes().replace(X[500].tobytes(), X[501].tobytes()))
    assert "damaged" in refusal(path)


@each_container
def test_damage_never_crashes_the_program(path):
    whole = Path(write_table(path, {"name": NAMES[:120], "v": VECTORS[:120]}, rows=50)).read_bytes()
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(25):
        damaged = np.frombuffer(whole, "u1").copy()
        damaged[rng.integers(len(whole), size=3)] = rng.integers(256, size=3)
        damaged.tofile(path)
        process = start("fit", path, "--id-column", "name", *ONE_CLUSTER, *SCATTERED)
        message = process.communicate(timeout=60)[1]
        assert process.returncode == 0 or (process.returncode in (1, 2) and path in message), message
        refused += process.returncode != 0
    assert refused > 2


def test_without_arrow_a_table_is_refused_by_name():
    alone = shutil.copy(PROGRAM, ".")
    for path, name in (("in.parquet", "Parquet"), ("in.arrow", "Arrow")):
        assert f"{name} files need Apache Arrow" in refusal(
            write_table(path, {"v": VECTORS}), program=Path(alone).resolve()
        )
