"""The methods of `quantize`, its exports, and its long runs."""

import json
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import CHECKPOINT, blobs, faults, finish, folder, load, run, save, squared_distances, start, wait_for
from test_ranks import needs_mpi, only_message, ranks

QUANTIZE = ("quantize", "in.h5", "-o", "out.h5", "--max-iter", 3)
RESIDUAL = ("--kind", "residual", "-k", "5,300,7", "--beam", 4, "--refine", 2)
SAME = ("codebooks", "codes", "counts", "error")


def assert_same_codes(got, want, *more):
    for name in (*SAME, *more):
        assert np.array_equal(got[name], want[name]), name


def test_residual_levels_of_different_sizes(rows):
    summary = json.loads(run(*QUANTIZE, *RESIDUAL, "--json", "--export-codes", "codes.npy").stdout)
    file = load()
    books, codes = file["codebooks"], file["codes"]
    assert (file["format_version"], file["beam"], file["sizes"].tolist()) == (2, 4, [5, 300, 7])
    assert (codes.max(0) < file["sizes"]).all()
    assert not books[0, 5:].any()
    np.testing.assert_array_equal(np.load("codes.npy"), codes, strict=True)

    words = books[np.arange(3), codes]
    assert summary["error"] == file["error"] == pytest.approx(np.square(rows - words.sum(1)).sum(1).mean(), rel=1e-12)
    counts = np.array([np.bincount(column, minlength=300) for column in codes.T])
    assert np.array_equal(file["counts"], counts)
    assert summary["used_codes"] == np.count_nonzero(counts, 1).tolist()
    shares = counts[0, :5] / len(rows)
    assert summary["perplexity"][0] == pytest.approx(1 / np.prod(shares**shares))
    assert "3 codebooks of 5/300/7 centroids, beam 4" in run("info", "out.h5").stdout

    run("export", "out.h5", "--decoded", "rough.npy", "--levels", 2)
    np.testing.assert_array_equal(np.load("rough.npy"), words[:, :2].sum(1).astype("f4"), strict=True)
    run("quantize", "in.h5", "--quantizer", "out.h5", "-o", "again.h5")
    assert_same_codes(load("again.h5"), file)
    run("quantize", "in.h5", "--quantizer", "out.h5", "--beam", 1, "-o", "again.h5")
    assert load("again.h5")["error"] > file["error"]


def test_ivf_opq_is_two_commands(rows):
    shards = [save("a.h5", rows[:700]), save("b.h5", rows[700:])]
    run("fit", *shards, "-k", 9, "-o", "lists.h5")
    exports = ("--export-codes", "codes/{stem}.npy", "--export-coarse-labels", "l.csv", "--export-rotation", "r.npy")
    run("quantize", *shards, "-m", 3, "-k", 8, "--coarse", "lists.h5", "--rotate", "-o", "out.h5", *exports)
    lists, file = load("lists.h5"), load()
    assert np.array_equal(file["labels"], lists["labels"])
    assert np.array_equal(np.loadtxt("l.csv"), lists["labels"])
    assert np.array_equal(np.load("codes/b.npy"), file["codes"][700:])
    centres, rotation = lists["centroids"][lists["labels"]], np.load("r.npy")
    for part, book, codes in zip(
        np.hsplit((rows - centres) @ rotation, 3), file["codebooks"], file["codes"].T, strict=True
    ):
        assert np.array_equal(codes, squared_distances(part, book).argmin(1))

    run("export", "out.h5", "--decoded", "rows.npy")
    assert np.square(rows - np.load("rows.npy")).sum(1).mean() == pytest.approx(file["error"], rel=1e-5)
    Path("lists.h5").unlink()
    run("quantize", "in.h5", "--quantizer", "out.h5", "-o", "again.h5")
    assert_same_codes(load("again.h5"), file, "labels", "rotation", "coarse_centroids")


def test_a_plain_quantizer_keeps_the_first_format_version(rows):
    run(*QUANTIZE, "--kind", "residual", "-m", 2, "-k", 4, "--refine", 1)
    assert load()["format_version"] == 1


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("-m", 2, "--beam", 2), 2, "--kind residual"),
        (("-k", "4,5"), 2, "--kind residual"),
        (("-m", 3, "-k", "4,5", "--kind", "residual"), 2, "-k lists 2 sizes"),
        (("-m", 2, "--rotate", "--kind", "residual"), 2, "--kind product"),
        (("--quantizer", "q.h5", "--refine", 1), 2, "for training"),
        (("-m", 2, "--coarse", "narrow.h5"), 1, "narrow.h5: its centroids have 5 dimensions"),
        (("-m", 2, "--coarse", "nan.h5"), 1, "nan.h5: coarse centroid 0"),
        (("-m", 2, "--export-rotation", "r.npy"), 1, "--rotate"),
        (("-m", 2, "--export-codes", "codes.fvecs"), 2, ".npy"),
    ],
)
def test_refusals(rows, words, status, message):
    save("narrow.h5", rows[:3, :5])
    save("nan.h5", rows[:3] * np.nan)
    assert message in run(*QUANTIZE, *words, status=status).stderr
    assert folder() == {"in.h5", "narrow.h5", "nan.h5"}


@pytest.mark.parametrize(("name", "value"), [("sizes", [4, 9]), ("rotation", np.ones((6, 6))), ("rotation", np.eye(5))])
def test_a_damaged_quantizer_is_refused(rows, name, value):
    run(*QUANTIZE, "-m", 2, "-k", 4)
    with h5py.File("out.h5", "r+") as file:
        file.pop(name, None)
        file[name] = value
    assert "damaged" in run("quantize", "in.h5", "--quantizer", "out.h5", "-o", "again.h5", status=1).stderr


def test_a_signal_leaves_a_checkpoint_that_only_the_same_job_resumes():
    save("in.h5", blobs(60_000, 16))
    job = (*QUANTIZE, "--kind", "residual", "-m", 3, "-k", 8, "--beam", 2, "--refine", 2)
    run(*job, "-o", "whole.h5")
    process = start(*job, "--checkpoint-every", 0, "--host-memory", "10M", "--threads", 1, env=faults())
    wait_for(CHECKPOINT, process)
    process.send_signal(signal.SIGINT)
    said = finish(process, 128 + signal.SIGINT).stderr
    assert "codebook 1/3, " in said
    assert "add --resume" in said
    assert folder() == {"in.h5", "whole.h5", CHECKPOINT.name}

    for other, message in [(("--seed", 1), "--seed 0, not 1"), (("--beam", 3), "beam 2"), (("--refine", 1), "options")]:
        assert message in run(*job, *other, "--resume", status=1).stderr
    assert "resuming" in run(*job, "--resume").stderr
    assert_same_codes(load(), load("whole.h5"))
    assert folder() == {"in.h5", "whole.h5", "out.h5"}


@needs_mpi
def test_ranks_write_the_same_file_and_name_a_bad_row_once(rows):
    job = (*QUANTIZE, *RESIDUAL, "--coarse", save("lists.h5", rows[:4]), "--sample", 900)
    run(*job, "-o", "alone.h5")
    run(*job, launcher=ranks(3))
    assert_same_codes(load(), load("alone.h5"), "labels")
    rows[1500, 2] = np.nan
    save("in.h5", rows)
    assert "1500" in only_message(run(*job, launcher=ranks(3), status=None)).replace(",", "")
