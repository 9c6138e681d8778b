"""The result file, the files made from it, and which files may be replaced."""

import json
import os
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import BUDGETS, CHECKPOINT, FIT, assert_same, blobs, folder, load, run, save, squared_distances

FIXTURES = Path(__file__).with_name("fixtures")


def test_the_result_holds_what_the_format_says(rows):
    save("a.h5", rows[:700])
    np.save("b.npy", rows[700:])
    run("fit", "a.h5", "b.npy", "-k", 7, "--seed", 2**64 - 1, "--distances", "--preview-rows", 50, "-o", "out.h5")
    result = load()
    distances = squared_distances(rows, result["centroids"])
    assert [result[name].dtype for name in ("centroids", "labels", "counts", "distances")] == ["f8", "i4", "i8", "f8"]
    assert np.array_equal(result["labels"], distances.argmin(1))
    assert np.array_equal(result["counts"], np.bincount(result["labels"]))
    assert np.allclose(result["distances"], distances.min(1), rtol=1e-14)
    assert result["inertia"] == pytest.approx(distances.min(1).sum(), rel=1e-12)
    assert (result["format_version"], result["metric"], result["seed"]) == (1, "l2", 2**64 - 1)
    assert len(result["history/inertia"]) == len(result["history/seconds"]) == result["iterations"]
    assert result["shards/path"].tolist() == [b"a.h5", b"b.npy"]
    assert (result["shards/first_row"].tolist(), result["shards/rows"].tolist()) == ([0, 700], [700, 1300])
    sampled = result["preview/row_numbers"]
    assert np.array_equal(sampled // 40, np.arange(50))
    assert np.array_equal(result["preview/rows"], rows[sampled])
    assert np.array_equal(result["preview/labels"], result["labels"][sampled])
    assert folder() == {"in.h5", "a.h5", "b.npy", "out.h5"}


def test_the_recorded_command_repeats_the_run(rows):
    save("my weights.h5", np.arange(2000.0))
    run(*FIT, "-k", 9, "--weights", "my weights.h5", "--n-init", 2, "--sample", 500, "--preview-rows", 0)
    first = load()
    assert "preview/rows" not in first
    assert (first["n_init"], first["sample"], first["weighted"], len(first["labels"])) == (2, 500, 1, 2000)
    os.remove("out.h5")
    run(*shlex.split(first["command_line"])[1:], cwd=first["working_directory"])
    assert_same(load(), first)


@pytest.mark.parametrize("budget", [(), BUDGETS])
def test_lists_group_the_rows_by_cluster(budget):
    save("in.h5", np.random.default_rng(0).integers(0, 256, (1_500_000, 1), dtype="u1"))
    run(*FIT, "-k", 5, "--init", "random", "--max-iter", 1, "--lists", *budget)
    result = load()
    assert np.array_equal(result["order"], np.argsort(result["labels"], kind="stable"))
    assert np.array_equal(result["offsets"], [0, *np.cumsum(result["counts"])])


def test_assign_takes_the_centroids_and_the_metric_of_a_result(rows):
    run(*FIT, "-k", 9, "--metric", "cosine")
    run("assign", save("few.h5", rows[:5]), "--centroids", "out.h5", "-o", "labels.h5")
    assigned = load("labels.h5")
    assert (assigned["metric"], assigned["iterations"], assigned["counts"].sum()) == ("cosine", 0, 5)
    assert np.array_equal(assigned["labels"], load()["labels"][:5])


def test_a_cosine_distance_is_two_less_twice_the_cosine(rows):
    run(*FIT, "-k", 9, "--metric", "cosine", "--distances")
    result = load()
    cosines = (rows * result["centroids"][result["labels"]]).sum(1) / np.linalg.norm(rows.astype("f8"), axis=1)
    assert np.allclose(result["distances"], 2 - 2 * cosines, rtol=0, atol=1e-14)


def test_assign_that_only_exports_leaves_no_result(rows):
    run(*FIT, "-k", 9, "--distances")
    done = run("assign", "in.h5", "--centroids", "out.h5", "--export-labels", "l.npy", "--export-distances", "d.npy")
    assert "written   l.npy, d.npy\n" in done.stdout
    assert np.array_equal(np.load("l.npy"), load()["labels"])
    assert np.array_equal(np.load("d.npy"), load()["distances"])
    assert folder() == {"in.h5", "out.h5", "l.npy", "d.npy"}


@pytest.mark.parametrize(("share", "count"), [("10%", 200), ("1.33%", 27), ("100%", 2000)])
def test_a_sample_may_be_a_share_of_the_rows(rows, share, count):
    for words, name in [((*FIT, "-k", 5), "centroids"), (("quantize", *FIT[1:], "-m", 2, "-k", 5, "-f"), "codebooks")]:
        run(*words, "--sample", count)
        expected = load()[name]
        run(*words, "--sample", share)
        assert np.array_equal(load()[name], expected)


def test_frozen_centroids_stay_and_others_are_added_only_on_request(rows):
    np.save("start.npy", rows[:3])
    assert "--grow" in run(*FIT, "--init", "start.npy", "-k", 5, status=2).stderr
    run(*FIT, "--init", "start.npy", "-k", 5, "--frozen", 2)
    centroids = load()["centroids"]
    assert len(centroids) == 5
    assert (centroids[:3] == rows[:3]).all(1).tolist() == [True, True, False]


def test_measurement_switches_change_no_bit(rows):
    run(*FIT, "-k", 40)
    plain = load()
    run(*FIT, "-k", 40, "--skipping", "on", "--changed-rows-only", "off", "--overlap", "off", "--block-rows", 256)
    assert_same(load(), plain)


def test_exports_hold_the_values_of_the_result(rows):
    run(*FIT, "-k", 4, "--export-centroids", "c.fvecs", "--export-labels", "l.npy", "--export-distances", "d.csv")
    run("export", "out.h5", "--centroids", "c.csv", "--distances", "d.npy")
    result = load()
    assert np.array_equal(np.fromfile("c.fvecs", "f4").reshape(4, 7)[:, 1:], result["centroids"].astype("f4"))
    assert np.array_equal(np.loadtxt("c.csv", delimiter=","), result["centroids"])
    assert np.array_equal(np.load("l.npy"), result["labels"])
    assert np.array_equal(np.loadtxt("d.csv"), result["distances"])
    assert np.array_equal(np.load("d.npy"), result["distances"])
    run(*FIT, "-k", 4)
    assert "no distances" in run("export", "out.h5", "--distances", "e.npy", status=1).stderr


def test_report_and_info_need_only_the_result(rows):
    Path("in.h5").rename("<b>.h5")
    run("fit", "<b>.h5", "-k", 4, "-o", "out.h5")
    os.remove("<b>.h5")
    run("report", "out.h5", "-o", "report.html")
    page = Path("report.html").read_text()
    assert "&lt;b&gt;.h5" in page
    assert "<svg" in page
    assert "2,000 rows x 6 into 4 clusters" in run("info", "out.h5").stdout


@pytest.mark.parametrize(("kind", "clusters", "code_type"), [("product", 16, "u1"), ("residual", 300, "u2")])
def test_quantize_gives_the_nearest_codes(rows, kind, clusters, code_type):
    run("quantize", "in.h5", "-m", 2, "-k", clusters, "--kind", kind, "--max-iter", 3, "-o", "out.h5")
    trained = load()
    codes, left = trained["codes"], rows.astype("f8")
    assert (codes.dtype, codes.shape) == (code_type, (2000, 2))
    for index, codebook in enumerate(trained["codebooks"]):
        part = left[:, 3 * index : 3 * index + 3] if kind == "product" else left
        assert np.array_equal(codes[:, index], squared_distances(part, codebook).argmin(1))
        part -= codebook[codes[:, index]]
    run("quantize", save("few.h5", rows[-9:]), "--quantizer", "out.h5", "-o", "codes.h5")
    assert np.array_equal(load("codes.h5")["codes"], codes[-9:])

    text = run("info", "out.h5").stdout
    assert "a quantizer. Encoded 2,000 rows x 6" in text
    assert f"{kind}, 2 codebooks of {clusters} centroids" in text
    (shown,) = json.loads(run("info", "out.h5", "--json").stdout)["quantizers"]
    assert (shown["rows"], shown["dims"], shown["kind"], shown["clusters"]) == (2000, 6, kind, clusters)
    run("export", "out.h5", "--centroids", "c.npy", "--labels", "codes.csv")
    assert np.array_equal(np.load("c.npy"), np.concatenate(trained["codebooks"]))
    assert np.array_equal(np.loadtxt("codes.csv", delimiter=","), codes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("export", "q.h5", "--distances", "d.npy"), "a quantizer holds no distances"),
        (("report", "q.h5", "-o", "page.html"), "it is a flashkmeans quantizer, and this needs a result"),
        (("assign", "in.h5", "--centroids", "q.h5", "-o", "out.h5"), "--quantizer"),
        (("export", FIXTURES / "checkpoint-v1.h5", "--labels", "l.npy"), "it is a flashkmeans checkpoint"),
        (("quantize", *FIT[1:], "--quantizer", FIXTURES / "result-v1.h5"), "it is a flashkmeans result"),
    ],
)
def test_our_own_file_of_the_wrong_kind_is_refused_as_what_it_is(rows, words, message):
    shutil.copy(FIXTURES / "product-quantizer-v1.h5", "q.h5")
    assert message in run(*words, status=1).stderr


@pytest.mark.parametrize(
    "words",
    [
        ("fit", "in.h5", "-k", 3, "-o", "./in.h5"),
        ("fit", "in.h5", "-k", 3, "-o", "link.h5"),
        ("fit", "shards", "-k", 3, "-o", "shards/0.npy"),
        ("fit", "virtual.h5", "-k", 3, "-o", "in.h5"),
        ("fit", "shards", "-k", 3, "-o", "out.h5", "--export-labels", "shards/0.npy"),
        ("fit", "in.h5", "--init", "old.h5", "-o", "old.h5"),
        ("assign", "in.h5", "--centroids", "old.h5", "-o", "old.h5"),
        ("quantize", "shards", "-m", 2, "-o", "shards/0.npy"),
        ("report", "old.h5", "-o", "old.h5"),
    ],
)
def test_not_even_force_replaces_an_input(rows, words):
    Path("link.h5").symlink_to("in.h5")
    Path("shards").mkdir()
    np.save("shards/0.npy", rows)
    shutil.copy(FIXTURES / "result-v1.h5", "old.h5")
    layout = h5py.VirtualLayout(rows.shape, rows.dtype)
    layout[:] = h5py.VirtualSource("in.h5", "data", rows.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "is an input" in run(*words, "--force", status=1).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("victim", "words"),
    [
        ("out.h5", (*FIT, "-k", 3)),
        (CHECKPOINT.name, (*FIT, "-k", 3)),
        ("labels.npy", (*FIT, "-k", 3, "--export-labels", "labels.npy")),
        ("out.h5", ("generate", "-o", "out.h5", "--rows", 5, "--dims", 2, "-k", 1)),
        ("page.html", ("report", FIXTURES / "result-v1.h5", "-o", "page.html")),
    ],
)
def test_other_files_are_replaced_only_with_force(rows, victim, words):
    before = Path(save(victim, blobs(5, 2))).read_bytes()
    assert f"{victim}: it exists" in run(*words, status=1).stderr
    assert Path(victim).read_bytes() == before
    run(*words, "--force")
    assert not Path(victim).exists() or Path(victim).read_bytes() != before


def test_a_link_to_an_earlier_result_stays_a_link(rows):
    shutil.copy(FIXTURES / "result-v1.h5", "old.h5")
    Path("out.h5").symlink_to("old.h5")
    run(*FIT, "-k", 5)
    assert Path("out.h5").is_symlink()
    assert len(load("old.h5")["labels"]) == 2000


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("new.h5", (*FIT, "--init", "new.h5")),
        ("new.h5", ("assign", "in.h5", "--centroids", "new.h5", "-o", "out.h5")),
        ("new.h5", ("report", "new.h5", "-o", "page.html")),
        ("new.h5", ("info", "new.h5")),
        ("out.h5", (*FIT, "-k", 3)),
        (CHECKPOINT.name, (*FIT, "-k", 3, "--resume")),
    ],
)
def test_a_newer_format_is_refused_by_name(rows, name, words):
    shutil.copy(FIXTURES / ("checkpoint-v1.h5" if name == CHECKPOINT.name else "result-v1.h5"), name)
    with h5py.File(name, "r+") as file:
        file.attrs["format_version"] = 2
    message = run(*words, status=1).stderr
    assert name in message
    assert "format_version 2" in message


@pytest.mark.parametrize(
    ("name", "shape"), [("counts", (2**40,)), ("labels", (3,)), ("preview/rows", (2, 2)), ("centroids", None)]
)
def test_a_damaged_result_is_refused(name, shape):
    shutil.copy(FIXTURES / "result-v1.h5", "bad.h5")
    with h5py.File("bad.h5", "r+") as file:
        del file[name]
        if shape:
            file.create_dataset(name, shape, "i8", data=np.zeros(shape) if shape[0] < 10 else None)
    assert "bad.h5: " in run("report", "bad.h5", "-o", "page.html", status=1).stderr


def save_fixture_rows():
    """The fixtures are never made again: they stand for the files that users have."""
    index = np.arange(300)[:, None]
    save("in.h5", (index * index * [7, 11, 13] % 251).astype("u1"))


@pytest.mark.parametrize("kind", ["product", "residual"])
def test_version_1_quantizers_still_encode_alike(kind):
    save_fixture_rows()
    fixture = FIXTURES / f"{kind}-quantizer-v1.h5"
    run("quantize", "in.h5", "--quantizer", fixture, "-o", "out.h5")
    old, new = load(fixture), load()
    assert new["kind"] == kind
    assert np.array_equal(new["codebooks"], old["codebooks"])
    assert np.array_equal(new["codes"], old["codes"])


def test_version_1_files_still_open_and_resume():
    save_fixture_rows()
    old = load(FIXTURES / "result-v1.h5")
    shutil.copy(FIXTURES / "checkpoint-v1.h5", CHECKPOINT)
    assert "resuming from iteration 2" in run(*FIT, "-k", 6, "--tol", 0, "--resume").stderr
    assert_same(load(), old)
    run("assign", "in.h5", "--centroids", FIXTURES / "result-v1.h5", "-o", "labels.h5")
    assert np.array_equal(load("labels.h5")["labels"], old["labels"])
    run("export", FIXTURES / "result-v1.h5", "--distances", "d.npy")
    assert np.array_equal(np.load("d.npy"), old["distances"])
