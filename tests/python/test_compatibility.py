"""What version 0.1.0 stored and promised. Its build made the pickles, with fixtures/make_pickles.py."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from same import assert_same

import flashkmeans

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED_FIELDS = {
    "Gpu": "number name compute_capability total_memory",
    "MemoryPlan": "device block_rows resident_rows cached_rows streamed_rows device_bytes host_bytes",
    "Progress": "phase run iteration rows_done rows_total inertia shift changed",
    "Timings": "checking seeding iterating labelling iterations",
}


class LaterTimings(flashkmeans.Timings):
    warming: float = 0.0
    cooling: float = -1.0


@pytest.fixture
def stored():
    return pickle.loads((FIXTURES / "objects-0.1.0.pickle").read_bytes())


def test_named_tuples_unpack_as_they_did(x, stored):
    seen = []
    result = flashkmeans.fit(x, 3, on_progress=seen.append)
    fresh = [seen[-1], result.seconds, result.memory, flashkmeans.Plan().memory_plan(x, 3)]
    for record in fresh + [stored[name] for name in ("gpu", "timings", "memory", "progress")]:
        kind = getattr(flashkmeans, type(record).__name__)
        fields = tuple(RELEASED_FIELDS[kind.__name__].split())
        assert type(record) is kind
        assert record._fields == kind.__match_args__ == fields
        assert record == tuple(getattr(record, name) for name in fields) == kind(*record) == kind(**record._asdict())
        assert repr(record).startswith(f"{kind.__name__}({fields[0]}=")
        with pytest.raises(AttributeError):
            setattr(record, fields[0], 1)


def test_a_new_figure_is_read_by_name_only():
    timings = LaterTimings._of(1, 2, 3, 4, (), 5.0)
    assert tuple(timings) == (1, 2, 3, 4, ())
    pickles = [pickle.loads(pickle.dumps(timings, protocol)) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    for same in (timings, copy.deepcopy(timings), timings._replace(seeding=2), *pickles):
        assert (same, same.warming, same.cooling) == (timings, 5.0, -1.0)
    assert timings._replace(cooling=6.0).cooling == 6.0
    assert repr(timings).endswith("iterations=(), warming=5.0, cooling=-1.0)")
    with pytest.raises(AttributeError):
        timings.warming = 0


def test_a_pickle_from_before_a_figure_gets_its_default(monkeypatch):
    monkeypatch.setattr("flashkmeans._results.Timings", LaterTimings)
    old = pickle.loads((FIXTURES / "objects-0.1.0.pickle").read_bytes())
    assert old["timings"] == old["result"].seconds
    assert old["timings"].cooling == old["result"].seconds.cooling == -1.0


def test_pickled_results_open_whole(stored):
    x, result = stored["x"], stored["result"]
    expected = flashkmeans.fit(x, 3, metric="cosine", distances=True, group=True)
    assert_same(result, expected)
    for name in ("distances", "order", "offsets", "history", "converged"):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name))
    assert (result.seconds, result.memory, result.columns) == (stored["timings"], stored["memory"], None)
    assert result.nearest is result.nearest_distances is None
    assert_same(stored["batch"], flashkmeans.fit(x.reshape(2, 12, 4), 3))


def test_a_metric_that_was_not_pickled_is_not_guessed(stored, tmp_path):
    x, result = stored["x"], stored["result"]
    with pytest.raises(ValueError, match="give metric="):
        flashkmeans.assign(x, result)
    with pytest.raises(ValueError, match="does not record its metric"):
        result.save(tmp_path / "result.h5")
    np.testing.assert_array_equal(flashkmeans.assign(x, result, metric="cosine").labels, result.labels)


def test_other_pickles_work(stored):
    x = stored["x"]
    for name in ("product", "residual"):
        expected = type(stored[name])(2, 4).train(x)
        np.testing.assert_array_equal(stored[name].decode(stored[name].encode(x)), expected.decode(expected.encode(x)))
    np.testing.assert_array_equal(stored["untrained"].train(x).centroids, stored["product"].centroids)
    assert isinstance(stored["cancelled"], flashkmeans.Cancelled)
    assert stored["functions"] == (flashkmeans.fit, flashkmeans.assign, flashkmeans.Plan)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_a_pickled_estimator_works(stored):
    pytest.importorskip("sklearn")
    model = pickle.loads((FIXTURES / "estimator-0.1.0.pickle").read_bytes())
    np.testing.assert_array_equal(model.predict(stored["x"]), model.labels_)
    np.testing.assert_array_equal(model.transform(stored["x"]).argmin(1), model.labels_)
    np.testing.assert_array_equal(model.cluster_centers_.copy(), model.fit(stored["x"]).cluster_centers_)
