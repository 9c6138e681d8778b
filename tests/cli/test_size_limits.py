"""--max-size, --balance and --prices."""

import json
import signal

import numpy as np
import pytest
from harness import (
    FIT,
    SLOW_FIT,
    assert_same,
    blobs,
    finish,
    folder,
    load,
    run,
    save,
    squared_distances,
    start_iterating,
)

ASSIGN = ("assign", "in.h5", "--centroids", "out.h5", "-o", "new.h5")


@pytest.fixture
def skewed():
    values = np.random.default_rng(0).lognormal(0, 0.5, (4000, 6)).astype("f4")
    save("in.h5", values)
    return values


@pytest.mark.parametrize("method", ["lloyd", "minibatch"])
def test_the_result_has_the_limit_and_prices_that_explain_it(skewed, method):
    words = (*FIT, "-k", 16, "--method", method, "--balance", 1.02, "--distances", "--nearest", 2, "--json")
    summary = json.loads(run(*words).stdout)
    assert summary["max_size"] == summary["largest_cluster"] == 255
    assert "255 rows" in run("info", "out.h5").stdout
    got = load()
    table = squared_distances(skewed, got["centroids"])
    np.testing.assert_allclose(got["distances"], table[np.arange(len(table)), got["labels"]], rtol=1e-12)
    np.testing.assert_array_equal(got["nearest"][:, 0], table.argmin(1))
    cheapest = (table + got["prices"]).argmin(1)
    assert np.mean(cheapest == got["labels"]) > 0.98 > np.mean(table.argmin(1) == got["labels"])

    run(*ASSIGN, "--prices")
    np.testing.assert_array_equal(load("new.h5")["labels"], cheapest)
    run(*ASSIGN)
    np.testing.assert_array_equal(load("new.h5")["labels"], table.argmin(1))
    run(*ASSIGN, "--max-size", 250)
    assert set(load("new.h5")["counts"]) == {250}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--max-size", 444), "at least 445"),
        (("--balance", 0.9), "--balance"),
        (("--balance", 2, "--max-size", 900), "not both"),
        (("--balance", 2, "--weights", "in.h5"), "no --weights"),
        (("--balance", 2, "--no-labels"), "--no-labels"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_wrong_usage(skewed, flags, message):
    assert message in run(*FIT, "-k", 9, *flags, status=2).stderr
    assert folder() == {"in.h5"}


def test_prices_need_a_result_that_has_them(skewed):
    run(*FIT, "-k", 3)
    assert "holds no prices" in run(*ASSIGN, "--prices", status=1).stderr


def test_a_streamed_run_resumes_with_its_prices():
    save("in.h5", blobs(40_000, 128))
    limit = ("--balance", 1.1, "--max-iter", 5)
    run(*SLOW_FIT, *limit)
    want = load()
    process = start_iterating(*limit)
    process.send_signal(signal.SIGINT)
    finish(process, None)
    assert "--balance 1.1, not 1.2" in run(*SLOW_FIT, *limit, "--balance", 1.2, "--resume", status=1).stderr
    assert "resuming from iteration" in run(*SLOW_FIT, *limit, "--resume").stderr
    assert_same(load(), want, "prices")


@pytest.mark.parametrize("kind", ["product", "residual"])
def test_a_quantizer_keeps_its_balance(skewed, kind):
    words = ("quantize", "in.h5", "--kind", kind, "-m", 3, "-k", 8, "--max-iter", 4, "--balance", 1.1, "-o", "out.h5")
    run(*words)
    got = load()
    assert got["counts"].max() == max(np.bincount(codes).max() for codes in got["codes"].T) == 550
    run("quantize", "in.h5", "--quantizer", "out.h5", "-o", "new.h5")
    np.testing.assert_array_equal(load("new.h5")["codes"], got["codes"])
    assert "no --beam or --refine" in run(*words, "--refine", 1, status=2).stderr
