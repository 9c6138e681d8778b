"""--nearest: the lists in the result and in its exports."""

import json
import re

import h5py
import numpy as np
import pytest
from harness import FIT, SLOW_FIT, assert_same, finish, load, run, save, squared_distances, start_iterating

LISTS = ("nearest", "nearest_distances")


@pytest.fixture
def whole():
    """The rows of in.h5, with many ties. Their distances from each other add up exactly in any order."""
    values = np.random.default_rng(0).integers(0, 4, (3000, 6), dtype="u1")
    save("in.h5", values)
    save("c.h5", values[:300])
    return values


ASSIGN = ("assign", "in.h5", "--centroids", "c.h5")


@pytest.mark.parametrize(
    ("count", "flags"),
    [(1, ()), (7, ("--block-rows", 101, "--threads", 3, "--search", "on")), (256, ("--search", "off"))],
)
def test_lists_are_in_order_of_distance_and_then_index(whole, count, flags):
    assert json.loads(run(*ASSIGN, "--nearest", count, *flags, "-o", "out.h5", "--json").stdout)["nearest"] == count
    got, table = load(), squared_distances(whole, whole[:300])
    assert (got["nearest"].dtype, got["nearest_distances"].dtype) == ("i4", "f8")
    np.testing.assert_array_equal(got["nearest"], np.argsort(table, kind="stable")[:, :count])
    np.testing.assert_array_equal(got["nearest_distances"], np.sort(table)[:, :count])
    np.testing.assert_array_equal(got["labels"], got["nearest"][:, 0])


@pytest.mark.parametrize("method", ["lloyd", "minibatch"])
def test_a_fit_gains_the_lists_and_nothing_else_changes(rows, method):
    words = (*FIT, "-k", 9, "--method", method, "--distances", "--lists")
    run(*words)
    plain = load()
    assert "3 centroids listed" in run(*words, "--nearest", 3).stdout
    got = load()
    assert_same(got, plain, "distances", "order", "preview/labels")
    assert set(got) - set(plain) == set(LISTS)
    np.testing.assert_array_equal(got["nearest"], np.argsort(squared_distances(rows, got["centroids"]))[:, :3])
    assert "3 centroids listed" in run("info", "out.h5").stdout


def test_skipped_rows_have_empty_lists(rows):
    gaps = [0, 1, 700, 1999]
    run("assign", "in.h5", "--centroids", save("c.h5", rows[:90]), "--nearest", 80, "-o", "whole.h5")
    want = load("whole.h5")
    want["nearest"][gaps], want["nearest_distances"][gaps], rows[gaps, 2] = -1, np.nan, np.nan
    save("in.h5", rows)
    for layout in ((), ("--block-rows", 37)):
        run(*ASSIGN, "--nearest", 80, "--missing", "skip", *layout, "-o", "out.h5")
        for name in LISTS:
            np.testing.assert_array_equal(load()[name], want[name])


def test_exports_hold_the_lists(whole):
    shards = [save("a.h5", whole[:1000]), save("b.h5", whole[1000:])]
    words = ("assign", *shards, "--centroids", "c.h5", "--nearest", 3)
    run(*words, "-o", "out.h5")
    nearest, distances = (load()[name] for name in LISTS)
    run(*words, "--export-nearest", "out/{stem}.npy", "--export-nearest-distances", "d.csv", "--export-table", "t.csv")
    np.testing.assert_array_equal(np.load("out/a.npy"), nearest[:1000], strict=True)
    np.testing.assert_array_equal(np.load("out/b.npy"), nearest[1000:], strict=True)
    np.testing.assert_array_equal(np.loadtxt("d.csv", delimiter=","), distances)
    table = np.genfromtxt("t.csv", delimiter=",", names=True)
    for place in range(3):
        np.testing.assert_array_equal(table[f"nearest_{place + 1}"], nearest[:, place])
        np.testing.assert_array_equal(table[f"nearest_distance_{place + 1}"], distances[:, place])

    run("export", "out.h5", "--nearest", "n.tsv", "--nearest-distances", "far/{stem}.npy")
    np.testing.assert_array_equal(np.loadtxt("n.tsv"), nearest)
    np.testing.assert_array_equal(np.load("far/b.npy"), distances[1000:], strict=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((*FIT, "-k", 3, "--nearest", 4), "at most the number of clusters, 3"),
        (("info", "in.h5", "-k", 3, "--nearest", 4), "at most the number of clusters, 3"),
        ((*FIT, "-k", 300, "--nearest", 257), "256"),
        ((*FIT, "-k", 3, "--nearest", 0), "--nearest"),
        ((*FIT, "-k", 3, "--nearest", 2, "--no-labels"), "--no-labels skips"),
        ((*ASSIGN, "--export-nearest", "n.npy"), "need --nearest N"),
        ((*ASSIGN, "--nearest", 2, "--export-labels", "l.npy"), "to hold its lists"),
        ((*ASSIGN, "--nearest", 2, "--export-nearest", "n.txt"), "must end in .npy"),
    ],
)
def test_wrong_usage_is_named(whole, words, message):
    assert message in run(*words, status=2).stderr


def test_lists_that_are_absent_or_damaged_are_not_exported(whole):
    run(*ASSIGN, "-o", "out.h5")
    assert "holds no nearest centroids" in run("export", "out.h5", "--nearest", "n.npy", status=1).stderr
    with h5py.File("out.h5", "a") as file:
        file["nearest"], file["nearest_distances"] = np.zeros((3000, 2), "i4"), np.zeros((3000, 3))
    assert "damaged" in run("export", "out.h5", "--nearest", "n.npy", status=1).stderr


def test_the_lists_are_planned_for_and_streamed(whole):
    def least_budget(*words):
        refusal = run(*words, "--device", "cpu", "--threads", 1, "--host-memory", "1K", status=1).stderr
        number, unit = re.search(r"needs at least (\d+) ([KM])iB", refusal).groups()
        return int(number) << {"K": 10, "M": 20}[unit]

    assert least_budget("info", "in.h5", "-k", 300, "--nearest", 256) > least_budget("info", "in.h5", "-k", 300)
    words = (*ASSIGN, "--nearest", 256, "--preview-rows", 0, "-o", "out.h5")
    run(*words)
    want, budget = load(), least_budget(*words)
    assert budget < want["nearest_distances"].nbytes
    run(*words, "--device", "cpu", "--threads", 1, "--host-memory", budget)
    assert_same(load(), want, *LISTS)


def test_a_checkpoint_made_without_lists_resumes_with_them(unbroken):
    process = start_iterating()
    process.terminate()
    finish(process, None)
    run(*SLOW_FIT, "--resume", "--nearest", 2)
    got = load()
    assert got["resumed"]
    assert_same(got, unbroken)
    np.testing.assert_array_equal(got["nearest"][:, 0], got["labels"])
