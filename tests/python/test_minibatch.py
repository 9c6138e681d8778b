import numpy as np
import pytest
from same import assert_same, squared_distances

import flashkmeans


def minibatch(x, k=9, **options):
    return flashkmeans.fit(x, k, method="minibatch", **options)


def test_labels_are_exact_and_the_bits_are_the_same_everywhere(framework, x):
    seen = []
    expected = minibatch(x, device=flashkmeans.Plan("cpu", threads=1), on_progress=seen.append)
    np.testing.assert_array_equal(expected.labels, squared_distances(x, expected.centroids).argmin(1))
    assert expected.inertia < 1.05 * flashkmeans.fit(x, 9).inertia
    assert (expected.iterations, len(expected.history)) == (0, 32)
    assert "training" in {progress.phase for progress in seen}
    assert_same(minibatch(framework.put(x)), expected, framework.get)


@pytest.mark.parametrize("sample", [None, 300])
def test_the_default_epochs_are_reported(x, sample):
    result = minibatch(x, sample=sample)
    assert_same(minibatch(x, sample=sample, epochs=result.epochs), result)
    assert minibatch(x, sample=sample, epochs=0.5).inertia > result.inertia
    assert flashkmeans.fit(x, 9).epochs is None


def test_iterations_afterwards_are_those_of_a_fit_from_its_centroids(x):
    trained = minibatch(x, epochs=1)
    assert_same(minibatch(x, epochs=1, max_iter=3), flashkmeans.fit(x, init=trained, max_iter=3))


def test_the_last_pass_can_be_left_out(x):
    result, labelled = minibatch(x, relabel=False), minibatch(x)
    assert (result.labels, result.counts) == (None, None)
    np.testing.assert_array_equal(result.centroids, labelled.centroids)
    assert result.inertia == pytest.approx(labelled.inertia, rel=0.2)
    for needs_labels in ({"max_iter": 1}, {"n_init": 2}, {"sample": 100}, {"sample": 1000}):
        result = minibatch(x, relabel=False, **needs_labels)
        np.testing.assert_array_equal(np.bincount(result.labels, minlength=9), result.counts)


def test_each_problem_of_a_batch_equals_its_own_run(x):
    batch = minibatch(x.reshape(2, 300, 12))
    np.testing.assert_array_equal(batch.centroids[1], minibatch(x[300:]).centroids)
    assert flashkmeans.Plan("cpu").memory_plan(x, 9, method="minibatch").resident_rows == 600


def test_quantizers_train_by_either_method(x):
    options = {"method": "minibatch", "epochs": 2, "seed": 3}
    for kind, columns in ((flashkmeans.ProductQuantizer, x[:, :6]), (flashkmeans.ResidualQuantizer, x)):
        expected = flashkmeans.fit(columns, 8, **options).centroids
        np.testing.assert_array_equal(kind(2, 8).train(x, **options).centroids[0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "elkan"}, "lloyd minibatch"),
        ({"epochs": 2}, "epochs needs"),
        ({"method": "minibatch", "epochs": 0}, "above 0"),
        ({"method": "minibatch", "epochs": float("nan")}, "above 0"),
        ({"method": "minibatch", "relabel": False, "group": True}, "need labels"),
    ],
)
def test_wrong_options_are_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        flashkmeans.fit(x, 5, **options)
