"""Files in and out, beside the command."""

import json
import multiprocessing
import os
import signal
import threading
import time
import warnings

import numpy as np
import pytest
from same import assert_same

import flashkmeans
from flashkmeans import InputWarning
from flashkmeans._inputs import open_data
from flashkmeans._reading import Limits

pytest.importorskip("flashkmeans._files", reason="built without the file readers")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_csv(path, rows, names, separator=","):
    np.savetxt(path, rows, "%g", separator, header=separator.join(names), comments="")


def test_notes_are_warnings_that_name_an_option_that_works(x):
    write_csv("t.csv", x[:, :3], ["user_id", "a", "b"])
    with pytest.warns(InputWarning, match='t.csv: .*user_id.* drop_columns="1" leaves') as caught:
        flashkmeans.fit("t.csv", 3)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(flashkmeans.fit("t.csv", 3, drop_columns="1"), flashkmeans.fit(x[:, 1:3], 3))


def test_errors_name_options_and_keep_paths(x):
    x.tofile("my--dtype.dump")
    with pytest.raises(ValueError, match=r"my--dtype\.dump: .* give dtype= and dims="):
        flashkmeans.fit("my--dtype.dump", 3)
    for dtype in ("f32", "float32", np.float32):
        assert_same(flashkmeans.fit("my--dtype.dump", 3, dtype=dtype, dims=12), flashkmeans.fit(x, 3))


@pytest.mark.parametrize(
    "options",
    [{"columns": "b,4-"}, {"columns": ["b", "d, e"]}, {"columns": [1, np.int64(3)]}, {"drop_columns": ["a", 2]}],
)
def test_columns_are_chosen_alike_everywhere(x, options):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(x[:, :4], columns=["a", "b", "c", "d, e"])
    frame.to_csv("t.csv", index=False)
    for form in ("t.csv", frame):
        result = flashkmeans.fit(form, 3, **options)
        assert_same(result, flashkmeans.fit(x[:, [1, 3]], 3))
        assert result.columns == ["b", "d, e"]


def test_columns_without_names(x):
    sparse = pytest.importorskip("scipy.sparse")
    np.save("x.npy", x)
    expected = flashkmeans.fit(x[:, 1:4], 3)
    for form in ("x.npy", x, sparse.csr_array(x)):
        assert_same(flashkmeans.fit(form, 3, columns="2-4"), expected)
        assert_same(flashkmeans.fit(form, 3, columns=range(1, 4)), expected)
    assert flashkmeans.Plan("cpu").memory_plan("x.npy", 3, columns="2-4").resident_rows == len(x)
    assert flashkmeans.ProductQuantizer(3, 4).train("x.npy", columns="2-4").encode(x, columns="2-4").shape == (600, 3)


def test_the_layout_of_text_can_be_stated():
    with open("t.txt", "w") as file:
        file.write("2001;2002\n1,500;2,250\n")
    options = {"separator": ";", "decimal": "comma"}
    assert flashkmeans.fit("t.txt", 1, header=True, **options).centroids.tolist() == [[1.5, 2.25]]
    assert flashkmeans.fit("t.txt", 1, header="no", **options).centroids.tolist() == [[1001.25, 1002.125]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header": 0}, "header is 0"),
        ({"separator": "::"}, "one character"),
        ({"decimal": "dot"}, "decimal is 'dot'"),
        ({"dtype": np.dtype(">f4")}, "little-endian"),
        ({"dims": 3}, "dtype="),
        ({"columns": []}, "empty"),
        ({"columns": [-1]}, "from 0"),
        ({"columns": [True, False]}, "takes names"),
        ({"columns": "13"}, "no column"),
    ],
)
def test_wrong_reading_options_are_named(x, options, message):
    np.save("x.npy", x)
    with pytest.raises(ValueError, match=message):
        flashkmeans.fit("x.npy", 3, **options)


def test_an_id_column_is_never_clustered(x):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": x[:, 0], "customer": x[:, 1], "b": x[:, 2]})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    for form in ("t.csv", "t.parquet", frame):
        assert_same(flashkmeans.fit(form, 3, id_column="customer"), flashkmeans.fit(x[:, [0, 2]], 3))


def test_skipped_rows_keep_their_places(x):
    kept = np.arange(600) % 7 != 0
    weights = np.where(kept, np.arange(600), np.nan)
    np.save("x.npy", np.where(kept[:, None], x, np.nan))
    np.save("weights.npy", weights)
    outputs = {"distances": True, "group": True}
    expected = flashkmeans.fit(x[kept], 3, weights=weights[kept], **outputs)
    for given in (weights, "weights.npy"):
        result = flashkmeans.fit("x.npy", 3, missing="skip", weights=given, **outputs)
        np.testing.assert_array_equal(result.labels[kept], expected.labels)
        np.testing.assert_array_equal(result.distances[kept], expected.distances)
        np.testing.assert_array_equal(x[result.order], x[kept][expected.order])
        assert (result.labels[~kept] == -1).all() and np.isnan(result.distances[~kept]).all()
    with pytest.raises(ValueError, match="every row needs a code"):
        flashkmeans.ProductQuantizer(2, 4).train("x.npy", missing="skip").encode("x.npy", missing="skip")


def test_a_result_lends_its_metric(x, command):
    np.save("x.npy", x)
    command("fit x.npy -k 3 --metric cosine --distances -o r.h5")
    theirs = flashkmeans.load("r.h5")
    for model in ("r.h5", theirs, flashkmeans.fit(x, 3, metric="cosine")):
        ours = flashkmeans.assign(x, model, distances=True)
        assert ours.metric == "cosine"
        np.testing.assert_allclose(ours.distances, theirs.distances, rtol=1e-12)
        assert flashkmeans.assign(x, model, metric="l2").inertia == flashkmeans.assign(x, theirs.centroids).inertia
        with pytest.warns(InputWarning, match='made with metric="cosine"'):
            assert flashkmeans.fit(x, init=model).metric == "l2"


def test_named_columns_are_matched_by_name(x):
    pandas = pytest.importorskip("pandas")
    write_csv("fitted.csv", x[:, :2], ["age", "income"])
    write_csv("new.csv", x[:, 2::-1], ["other", "income", "age"])
    result = flashkmeans.fit("fitted.csv", 4)
    result.save("r.h5")
    quantizer = flashkmeans.ProductQuantizer(2, 4).train("fitted.csv")
    frame = pandas.read_csv("new.csv")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        for new in ("new.csv", frame):
            for model in (result, "r.h5"):
                np.testing.assert_array_equal(flashkmeans.assign(new, model).labels, result.labels)
            np.testing.assert_array_equal(quantizer.encode(new), quantizer.encode(x[:, :2]))
    for names in (["income", "other"], ["p", "q"]):
        write_csv(f"{names[0]}.csv", x[:, :2], names)
    for read in (str, pandas.read_csv):
        with pytest.raises(ValueError, match='lacks the column "age"'):
            flashkmeans.assign(read("income.csv"), result)
        for path, columns in (("p.csv", None), ("income.csv", ["income", "other"])):
            with pytest.warns(InputWarning, match="by position"):
                renamed = flashkmeans.assign(read(path), result, columns=columns)
            np.testing.assert_array_equal(renamed.labels, result.labels)


def test_a_saved_result_is_that_of_the_command(x, command):
    h5py = pytest.importorskip("h5py")
    write_csv("t.csv", x[:, :3], ["a", "b", "c"])
    command("fit t.csv -k 5 --seed 3 --n-init 2 --distances --lists -o theirs.h5")
    result = flashkmeans.fit("t.csv", 5, seed=3, n_init=2, distances=True, group=True)
    result.save("ours.h5")
    for loaded in map(flashkmeans.load, ("ours.h5", "theirs.h5")):
        assert_same(loaded, result)
        for name in ("distances", "order", "offsets", "history", "converged", "metric", "columns"):
            np.testing.assert_array_equal(getattr(loaded, name), getattr(result, name), strict=True)
    assert flashkmeans.load("ours.h5").seconds == result.seconds
    with h5py.File("ours.h5") as ours, h5py.File("theirs.h5") as theirs:
        differing = {name for name in theirs.attrs if ours.attrs[name] != theirs.attrs[name]}
        assert {name for name in differing if not name.startswith("seconds")} == {"command_line", "working_directory"}
        assert ours["shards/path"][0] == theirs["shards/path"][0]
    assert json.loads(command("assign t.csv --centroids ours.h5 -o again.h5 --json"))["inertia"] == result.inertia
    command("report ours.h5 -o report.html")
    command("export ours.h5 --labels labels.npy")
    np.testing.assert_array_equal(np.load("labels.npy"), result.labels)


def test_a_result_without_labels_is_saved_and_loaded(x, command):
    x[3, 1] = np.nan
    np.save("x.npy", x)
    command("fit x.npy -k 5 --method minibatch --no-labels --missing skip -o theirs.h5")
    result = flashkmeans.fit("x.npy", 5, method="minibatch", relabel=False, missing="skip")
    result.save("ours.h5")
    flashkmeans.load("theirs.h5").save("again.h5")
    for path in ("ours.h5", "theirs.h5", "again.h5"):
        loaded = flashkmeans.load(path)
        assert (loaded.labels, loaded.counts, loaded.inertia) == (None, None, result.inertia)
        np.testing.assert_array_equal(loaded.centroids, result.centroids)
    assert len({command(f"info {path}").split("\n")[0].removeprefix(path) for path in ("ours.h5", "theirs.h5")}) == 1


def test_arrays_of_any_framework_are_saved(framework, x):
    flashkmeans.fit(framework.put(x), 4).save("r.h5")
    assert_same(flashkmeans.load("r.h5"), flashkmeans.fit(x, 4))


def test_saving_loses_nothing(x):
    result = flashkmeans.fit(x, 3)
    np.save("x.npy", x)
    with pytest.raises(FileExistsError, match="force=True"):
        result.save("x.npy")
    with pytest.raises(ValueError, match=r"x\.npy"):
        flashkmeans.load("x.npy")
    with pytest.raises(FileNotFoundError):
        flashkmeans.load("y.npy")
    result.save("x.npy", force=True)
    flashkmeans.fit(x, 4).save("x.npy")
    result.labels = result.labels.astype(np.int8)
    with pytest.raises(ValueError, match="labels of the result must be"):
        result.save("x.npy")
    with pytest.raises(ValueError, match="one problem"):
        flashkmeans.fit(x.reshape(2, 300, 12), 3).save("x.npy")
    assert (os.listdir(), len(flashkmeans.load("x.npy").centroids)) == (["x.npy"], 4)


def test_ctrl_c_ends_the_parsing_of_text():
    with open("x.csv", "w") as file:
        file.write(("1.5," * 31 + "2\n") * 100_000)
    shards = [f"{number}.csv" for number in range(500)]  # About a minute's work.
    for shard in shards:
        os.link("x.csv", shard)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    started = time.process_time()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            flashkmeans.fit(shards, 2)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.process_time() - started < 5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_read_files_while_its_parent_was_opening_some(x):
    flashkmeans.fit(x, 3).save("r.h5")
    done = threading.Event()

    def read():
        return flashkmeans.assign(x, "r.h5", device="cpu")

    def keep_opening():
        while not done.is_set():
            flashkmeans.Plan("cpu").memory_plan(["r.h5"] * 2, 1, dataset="centroids")

    read()
    parent = threading.Thread(target=keep_opening)
    parent.start()
    try:
        for _ in range(30):
            child = multiprocessing.get_context("fork").Process(target=read)
            child.start()
            child.join(20)
            child.kill()
            assert child.exitcode == 0
    finally:
        done.set()
        parent.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_and_its_parent_keep_their_parsed_text_apart(x):
    write_csv("ours.csv", x, "abcdefghijkl")
    write_csv("theirs.csv", x + 1, "abcdefghijkl")
    parsed = multiprocessing.Event()
    child = multiprocessing.get_context("fork").Process(target=lambda: parsed.wait() and open_spilled("theirs.csv"))

    def open_spilled(path):
        return open_data(path, limits=Limits(memory=16))

    shared_with_the_child = open_spilled("ours.csv")
    child.start()
    ours = open_spilled("ours.csv")
    parsed.set()
    child.join()
    for data in (shared_with_the_child, ours):
        rows = np.empty(x.shape, np.uint8)
        data.operand.load(rows.ctypes.data)
        np.testing.assert_array_equal(rows, x)


def test_columns_are_chosen_where_the_array_is(framework, x):
    result = flashkmeans.fit(framework.put(x.astype(np.float64) / 7), 3, columns=[5, 0])
    assert_same(result, flashkmeans.fit(x[:, [5, 0]].astype(np.float64) / 7, 3), framework.get)
