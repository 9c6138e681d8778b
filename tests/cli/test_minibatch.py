"""--method minibatch and --no-labels."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import (
    CHECKPOINT,
    FIT,
    SLOW_FIT,
    assert_same,
    blobs,
    faults,
    finish,
    load,
    run,
    save,
    squared_distances,
    start,
    wait_for,
)

MINIBATCH = (*FIT, "-k", 12, "--method", "minibatch")


def read_until(process, pattern):
    for line in process.stderr:
        if re.search(pattern, line):
            return
    pytest.fail(f"no line has {pattern}")


def test_labels_are_exact_and_the_epochs_and_the_curve_are_kept(rows):
    answer = json.loads(run(*MINIBATCH, "--json").stdout)
    result = load()
    assert np.array_equal(result["labels"], squared_distances(rows, result["centroids"]).argmin(1))
    assert (answer["method"], answer["epochs"], answer["iterations"]) == ("minibatch", result["epochs"], 0)
    assert (result["method"], result["max_iter"], len(result["history/inertia"])) == ("minibatch", 0, 32)
    assert f"mini-batches, {answer['epochs']:.3g} epochs" in run(*MINIBATCH, "--epochs", answer["epochs"]).stdout
    assert_same(load(), result)
    run(*MINIBATCH, "--epochs", 0.5)
    assert not np.array_equal(load()["centroids"], result["centroids"])


def test_iterations_afterwards_equal_a_fit_from_the_centroids_and_get_a_chart_of_their_own(rows):
    run(*MINIBATCH, "--epochs", 4, "-o", "start.h5")
    run(*FIT, "--init", "start.h5", "--max-iter", 2)
    expected = load()
    run(*MINIBATCH, "--epochs", 4, "--max-iter", 2)
    assert np.array_equal(load()["centroids"], expected["centroids"])
    run("report", "out.h5", "-o", "page.html")
    page = Path("page.html").read_text()
    assert re.findall(r"<title>Epoch ([\d.]+):", page) == [f"{point / 8:g}" for point in range(1, 33)]
    assert page.count("<title>Iteration") == expected["iterations"] > 0


@pytest.mark.parametrize("words", [MINIBATCH, (*FIT, "-k", 12), (*MINIBATCH, "--sample", "50%")], ids=len)
def test_a_result_without_labels_serves_every_command(rows, words):
    run(*words)
    labelled = load()
    answer = json.loads(run(*words, "--no-labels", "--export-centroids", "c.npy", "--json").stdout)
    assert (answer["rows"], answer["smallest_cluster"]) == (2000, None)
    assert answer["inertia"] == pytest.approx(labelled["inertia"], rel=0.2)
    assert not [name for name in load() if name.startswith(("labels", "counts", "preview", "profile"))]
    assert np.array_equal(np.load("c.npy"), labelled["centroids"])
    run("assign", "in.h5", "--centroids", "out.h5", "-o", "labels.h5")
    assert np.array_equal(load("labels.h5")["labels"], labelled["labels"])
    assert re.search("2,000 rows x 6 into 12 clusters.*inertia +about", run("info", "out.h5").stdout, re.DOTALL)
    assert "--no-labels" in run("export", "out.h5", "--labels", "l.npy", status=1).stderr
    run("report", "out.h5", "-o", "page.html")
    for part in ("in 12 clusters", "has no labels", "<svg"):
        assert part in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((*FIT, "-k", 3, "--epochs", 2), "--epochs needs --method minibatch"),
        ((*MINIBATCH, "--epochs", 0), "--epochs takes"),
        ((*MINIBATCH, "--no-labels", "--lists"), "--no-labels"),
        ((*MINIBATCH, "--no-labels", "--export-labels", "l.npy"), "--no-labels"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(rows, words, message):
    assert message in run(*words, status=2).stderr


def test_a_codebook_is_the_fit_of_its_columns(rows):
    method = ("-k", 12, "--method", "minibatch", "--epochs", 2)
    run("quantize", "in.h5", "-m", 2, *method, "-o", "q.h5")
    run("fit", save("half.h5", rows[:, 3:]), *method, "-o", "out.h5")
    assert np.array_equal(load("q.h5")["codebooks"][1], load()["centroids"])


def test_a_stopped_training_shows_its_loss_and_resumes_to_the_same_bits():
    save("in.h5", blobs(20_000, 8))
    words = (*MINIBATCH, "--epochs", 0.02, "--no-labels")  # It reads only the rows that it draws, and those slowly.
    run(*words)
    unbroken = load()
    process = start(*words, "--checkpoint-every", 0, env=faults(slow_ms=15))
    read_until(process, r"training: \d+%.* loss \d.* left")
    wait_for(CHECKPOINT, process)
    process.send_signal(signal.SIGINT)
    assert "continue from partway through the training" in finish(process, 128 + signal.SIGINT).stderr
    assert "partway through the training" in run("info", CHECKPOINT).stdout
    assert "--epochs 0.02, not 1" in run(*MINIBATCH, "--epochs", 1, "--resume", status=1).stderr
    assert "--method minibatch, not lloyd" in run(*FIT, "-k", 12, "--resume", status=1).stderr
    assert "resuming from partway" in run(*words, "--resume").stderr
    for name in ("centroids", "history/inertia"):
        assert np.array_equal(load()[name], unbroken[name]), name


def test_only_a_long_lloyd_run_points_to_the_method(unbroken):
    assert "minibatch" not in run(*SLOW_FIT, "--max-iter", 2).stderr
    read_until(start(*SLOW_FIT, "--init", "random", "--max-iter", 25, env=faults(slow_ms=400)), "--method minibatch")
