"""The studies of quantizers and indexes at a tiny size, without FAISS's slow OPQ and LSQ."""

from types import SimpleNamespace

import pytest

from benchmarks import quantizer_tables, quantizers, tables
from benchmarks.settings import Settings
from benchmarks.shapes import parse_shape

SETTINGS, SHAPE = Settings("cpu", None, repeats=1), parse_shape("400x16:4")
PLACE = {"name": "tiny", "machine": {"gpu": None, "cores": 1}}


def test_each_code_has_an_error_and_times(monkeypatch):
    monkeypatch.setattr(quantizers, "FAISS_CODES", quantizers.FAISS_CODES[::2])
    record = quantizers.quantizers({}, SETTINGS, SHAPE) | PLACE
    assert not tables.we_failed(record)
    assert len(record["codes"]) + len(record["troubles"]) == 6
    record["levels"] = quantizers.Split({}, SETTINGS, SHAPE).greedy_levels()
    table = quantizer_tables.by_study([record | {"study": "quantizers"}])["quantizers"]
    assert "ms at 32 levels" in table
    for name, own in record["codes"].items():
        assert 0 < own["error"] < 14, "the mean alone would leave an error of 16"
        assert f"| {name} | {own['error']:#.3g} | " in table


@pytest.mark.parametrize("case", [0, 2])
def test_a_wrong_code_is_noticed(case):
    split = quantizers.Split({}, SETTINGS, SHAPE)
    quantizer = list(split.cases())[case][1].train(split.training, device="cpu")
    assert split.codes_right(quantizer)
    codes = quantizer.encode(split.held_out, device="cpu")
    codes[7, -1] ^= 1
    assert not split.codes_right(SimpleNamespace(centroids=quantizer.centroids, encode=lambda *_, **__: codes))


def test_an_index_is_trained_both_ways(monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(quantizers, "INDEXES", quantizers.INDEXES[:2])
    record = quantizers.indexes({}, SETTINGS, SHAPE) | PLACE
    assert all(way["recall"] > 0.6 for ways in record["indexes"].values() for way in ways.values())
    assert "| `IVF64,PQ16x2np` | " in quantizer_tables.indexes(record)
