import pickle

import numpy as np
import pytest

import flashkmeans


def costs(x, centroids, prices):
    return ((x[..., :, None, :].astype("f8") - centroids[..., None, :, :]) ** 2).sum(-1) + prices[..., None, :]


@pytest.mark.parametrize("method", ["lloyd", "minibatch"])
def test_each_problem_of_a_batch_has_its_limit_and_prices(framework, x, method):
    x = x.reshape(3, 200, 12)
    rows = framework.put(x)
    result = flashkmeans.fit(rows, 7, method=method, max_size=29)
    assert framework.get(result.counts).max() == 29
    alone = flashkmeans.fit(x[2], 7, method=method, max_size=29)
    np.testing.assert_array_equal(framework.get(result.prices)[2], alone.prices)
    cheapest = costs(x, framework.get(result.centroids), framework.get(result.prices)).argmin(-1)
    np.testing.assert_array_equal(framework.get(flashkmeans.assign(rows, result, prices=True).labels), cheapest)


def test_prices_are_saved_and_used_only_when_asked_for(x, tmp_path):
    pytest.importorskip("flashkmeans._files")
    result = flashkmeans.fit(x, 7, balance=1)
    result.save(path := tmp_path / "result.h5")
    for copy in (flashkmeans.load(path), pickle.loads(pickle.dumps(result))):
        np.testing.assert_array_equal(copy.prices, result.prices, strict=True)
    cheapest = costs(x, result.centroids, result.prices).argmin(1)
    np.testing.assert_array_equal(flashkmeans.assign(x, path, prices=True).labels, cheapest)
    np.testing.assert_array_equal(flashkmeans.assign(x, result.centroids, prices=result.prices).labels, cheapest)
    plain = flashkmeans.assign(x, result)
    assert plain.prices is None
    assert plain.counts.max() > 86 == flashkmeans.assign(x, result, balance=1).counts.max()
    assert flashkmeans.assign(x[:0], result, balance=1).counts.max() == 0


def test_iterations_after_training_equal_a_fit_from_its_centroids(x):
    trained = flashkmeans.fit(x, 7, method="minibatch", balance=1.1)
    both = flashkmeans.fit(x, 7, method="minibatch", balance=1.1, max_iter=3)
    np.testing.assert_array_equal(both.labels, flashkmeans.fit(x, init=trained, balance=1.1, max_iter=3).labels)


def test_misuse_is_named(x):
    for options, words in (
        ({"max_size": 85}, "at least 86"),
        ({"max_size": 0}, "at least 1"),
        ({"balance": float("nan")}, "from 1"),
        ({"balance": 2, "max_size": 100}, "not both"),
        ({"prices": True}, "needs centroids that are a result"),
        ({"prices": np.ones(6)}, "one value for each cluster"),
        ({"prices": -np.ones(7)}, "price 0"),
        ({"prices": np.ones(7), "balance": 2}, "not both"),
    ):
        with pytest.raises(ValueError, match=words):
            flashkmeans.assign(x, x[:7], **options)


@pytest.mark.parametrize("kind", [flashkmeans.ProductQuantizer, flashkmeans.ResidualQuantizer])
def test_balanced_codes(x, kind):
    quantizer = pickle.loads(pickle.dumps(kind(3, 8).train(x, balance=1, max_iter=5)))
    codes = quantizer.encode(x)
    assert all(set(np.bincount(column)) == {75} for column in codes.T)
    stats = quantizer.evaluate(np.r_[x, x])
    assert set(stats.counts.ravel()) == {150}
    assert stats.error == pytest.approx(((x - quantizer.decode(codes)) ** 2).sum(1).mean(), rel=0.1)
    few = quantizer.encode(x[:50])
    quantizer.balance = None
    np.testing.assert_array_equal(few, quantizer.encode(x)[:50])
    with pytest.raises(ValueError, match="no beam"):
        flashkmeans.ResidualQuantizer(3, 8, beam=2).train(x, balance=1)


def test_late_splits_do_not_leave_a_dense_region_short_of_seats():
    x = np.random.default_rng(0).lognormal(size=(10000, 8)).astype(np.float32)
    losses = [flashkmeans.fit(x, 100, method="minibatch", balance=1.05, seed=seed).inertia / len(x) for seed in (0, 1)]
    assert np.mean(losses) < 15, "the mean alone leaves 37, and limited Lloyd iterations 8.5"
