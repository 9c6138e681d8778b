import pickle

import numpy as np
import pytest
from same import assert_same

import flashkmeans


def assert_lists(result, x, count, get=np.asarray):
    table = ((x[..., :, None, :].astype("f8") - get(result.centroids)[..., None, :, :]) ** 2).sum(-1)
    order = np.argsort(table, kind="stable")[..., :count]
    np.testing.assert_array_equal(get(result.nearest), order.astype("i4"), strict=True)
    np.testing.assert_allclose(get(result.nearest_distances), np.sort(table)[..., :count], rtol=1e-13)
    np.testing.assert_array_equal(get(result.labels), order[..., 0])


@pytest.mark.parametrize("shape", [(600, 12), (3, 200, 12)])
def test_lists_come_in_the_framework_of_the_rows(framework, x, shape):
    x = x.reshape(shape)
    rows = framework.put(x)
    assert_lists(flashkmeans.assign(rows, framework.put(x[..., :40, :]), nearest=5), x, 5, framework.get)
    assert_lists(flashkmeans.fit(rows, 7, max_iter=2, nearest=7), x, 7, framework.get)


@pytest.mark.parametrize("method", ["lloyd", "minibatch"])
def test_a_fit_is_otherwise_the_same(x, method):
    plain, listed = flashkmeans.fit(x, 9, method=method), flashkmeans.fit(x, 9, method=method, nearest=2)
    assert plain.nearest is plain.nearest_distances is listed.distances is None
    assert_same(listed, plain)
    assert_lists(listed, x, 2)


def test_ragged_problems_have_a_list_for_each_row(x):
    result = flashkmeans.fit(x, 4, row_offsets=[0, 50, 600], nearest=3)
    alone = flashkmeans.assign(x[50:], result.centroids[1], nearest=3)
    np.testing.assert_array_equal(result.nearest[50:], alone.nearest)
    np.testing.assert_array_equal(result.nearest_distances[50:], alone.nearest_distances)


@pytest.mark.parametrize("search", ["auto", "on", False])
def test_a_plan_leaves_the_lists_of_an_earlier_call_alone(x, search):
    plan = flashkmeans.Plan(tuning={"search": search})
    first = plan.assign(x, x[:30], nearest=4)
    assert plan.assign(x[::-1], x[:30]).nearest is None
    plan.memory_plan(x, 2)
    plan.fit(x, 2, relabel=False)
    assert_lists(plan.fit(x[:100], 3, nearest=2), x[:100], 2)
    assert_lists(first, x, 4)


def test_a_memory_plan_counts_the_lists(x):
    plan = flashkmeans.Plan("cpu")
    assert plan.memory_plan(x, 300, nearest=256).host_bytes > plan.memory_plan(x, 300).host_bytes


def test_what_cannot_be_listed_is_refused(x):
    for k, nearest in ((3, 4), (3, 0), (300, 257)):
        with pytest.raises(ValueError, match=f"nearest is {nearest}"):
            flashkmeans.assign(x, x[:k], nearest=nearest)
    with pytest.raises(ValueError, match="relabel=False"):
        flashkmeans.fit(x, 3, nearest=2, relabel=False)
    with pytest.raises(ValueError, match="search is 'always'"):
        flashkmeans.Plan(tuning={"search": "always"})


def test_lists_are_saved_loaded_and_pickled(x, tmp_path, command):
    pytest.importorskip("flashkmeans._files")
    x[[0, 77], 3] = np.nan
    np.save(tmp_path / "x.npy", x)
    result = flashkmeans.fit(tmp_path / "x.npy", 6, nearest=3, missing="skip")
    assert (result.nearest[[0, 77]] == -1).all() and np.isnan(result.nearest_distances[[0, 77]]).all()
    result.save(tmp_path / "saved.h5")
    command(f"fit {tmp_path}/x.npy -k 6 --nearest 3 --missing skip -q -o {tmp_path}/made.h5")
    for same in (*map(flashkmeans.load, tmp_path.glob("*.h5")), pickle.loads(pickle.dumps(result))):
        np.testing.assert_array_equal(same.nearest, result.nearest, strict=True)
        np.testing.assert_array_equal(same.nearest_distances, result.nearest_distances, strict=True)
    result.nearest_distances = None
    with pytest.raises(ValueError, match="both nearest and nearest_distances"):
        result.save(tmp_path / "saved.h5")
