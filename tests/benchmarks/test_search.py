"""The study of the exact search: its cases at a tiny size, and that its checks can fail."""

import numpy as np
import pytest
from test_harness import benchmark

from benchmarks import search, search_tables, tables
from benchmarks.arrays import HostArrays
from benchmarks.data import make_rows
from benchmarks.referee import wrong_labels
from benchmarks.settings import Settings
from benchmarks.shapes import parse_shape, select


def test_every_case_is_measured_and_checked(tmp_path):
    files = []
    for kind, dims in (("sift", 128), ("tokens", 384), ("lines", 384), ("patch", 768)):
        np.save(tmp_path / f"{kind}.npy", np.random.default_rng(0).integers(0, 256, (1024, dims), dtype="u1"))
        files += [f"--{kind}", tmp_path / f"{kind}.npy"]
    done, records = benchmark(tmp_path, "search", "--shrink", "8192", *files, "--json-only")
    assert done.returncode == 0, done.stdout + done.stderr
    cases = [(part, f"{shape.name}/8192") for part, (_, shapes) in search.PARTS.items() for shape in shapes]
    assert sorted(records) == sorted(cases)
    for (_, name), record in records.items():
        assert record["labels_right"] is record["same_labels"] is True
        assert f"`{name}`" in done.stdout


def test_its_names_do_not_hide_those_of_other_studies():
    assert select("lines-16k", search.CASES)[0].rows == 3 * select("lines-16k")[0].rows


def test_the_awkward_rows_are_awkward():
    rows = {shape.name: make_rows(search.shrunk(shape, 1024), HostArrays())[0] for shape in search.AWKWARD}
    assert all(values.dtype == np.float32 for values in rows.values())
    assert 200 < rows["far-groups"].std() < 400
    assert set(rows["flag-column"][:, 0]) == {0, 1e4}


def test_a_slow_call_without_the_search_is_made_once(monkeypatch):
    monkeypatch.setattr(search, "SLOW_SECONDS", 0)
    monkeypatch.setattr(search, "UNTRAINED_CLUSTERS", 20)
    record = search.assignment({}, Settings("cpu", None), parse_shape("500x8:20:float16"))
    assert record["later_seconds"]["off"] is None and record["later_seconds"]["auto"] > 0
    assert not tables.we_failed(record)
    record |= {"name": "case", "machine": {"gpu": None, "cores": 2}}
    assert "too slow to repeat" in search_tables.assignments([record])
    for check in ("labels_right", "same_labels"):
        assert tables.we_failed(record | {check: False})
        assert "**no**" in search_tables.assignments([record | {check: False}])


@pytest.mark.parametrize("places", [[0, 1, 2], [0, 2, 1], [0, 1, 3], [0, 1, 1], [1, 2, 3]], ids=str)
def test_wrong_labels_and_lists_are_noticed(places):
    rows, centroids = np.split(np.random.default_rng(0).normal(size=(80, 5)), [50])
    table = ((rows[:, None] - centroids) ** 2).sum(2)
    lists = table.argsort()[:, :3].astype("i4")
    lists[7] = table[7].argsort()[places]
    distances = np.take_along_axis(table, lists, 1)
    assert search.lists_right(rows, centroids, lists, distances) == (places == [0, 1, 2])
    assert not search.lists_right(rows, centroids, lists, distances * (1 + 1e-9))
    assert wrong_labels(HostArrays(), rows, lists[:, 0], centroids) == (places[0] != 0)
