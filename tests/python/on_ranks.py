"""What each rank of test_process_group.py runs under torchrun. The argument is the group's backend."""

import sys
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist
from same import assert_same

import flashkmeans

dist.init_process_group(sys.argv[1], timeout=timedelta(seconds=30))
WORLD, RANK, SIZE = dist.group.WORLD, dist.get_rank(), dist.get_world_size()
LAST = RANK == SIZE - 1
DEVICE = "cpu"
if sys.argv[1] == "nccl":
    DEVICE = "cuda"
    torch.cuda.set_device(RANK)

random = np.random.default_rng(0)
ALL = (random.normal(size=(3000, 12)) + 3 * random.integers(0, 3, (3000, 1))).astype(np.float32)
WEIGHTS = random.uniform(size=3000)
# The first rank has fewer rows than there are clusters, and the second of three has none.
OWN = slice(*[0, *[7] * (SIZE - 1), 3000][RANK : RANK + 2])
ROWS = torch.tensor(ALL[OWN], device=DEVICE)


def fetch(tensor):
    return tensor.cpu().numpy()


def gives_the_bits_of_one_process(function, *args, weighted=False, **options):
    want = function(ALL, *args, weights=WEIGHTS if weighted else None, device="cpu", **options)
    got = function(ROWS, *args, weights=WEIGHTS[OWN] if weighted else None, process_group=WORLD, **options)
    for name in ("labels", "distances", "nearest"):
        if getattr(want, name) is not None:
            setattr(want, name, getattr(want, name)[OWN])
            np.testing.assert_array_equal(fetch(getattr(got, name)), getattr(want, name))
    assert_same(got, want, fetch)
    assert got.epochs == want.epochs
    return got


def raises_on_all(kind, words, call):
    with pytest.raises(kind, match=words) as caught:
        call()
    gives_the_bits_of_one_process(flashkmeans.assign, ALL[:3])  # The ranks are still in step.
    return str(caught.value)


def fit(rows=ROWS, k=20, **options):
    return flashkmeans.fit(rows, k, max_iter=3, process_group=WORLD, **options)


for options in (
    {"max_iter": 8},
    {"max_iter": 3, "weighted": True, "metric": "cosine", "n_init": 2, "init": "random", "distances": True},
    {"max_iter": 3, "sample": "20%", "nearest": 3},
    {"max_iter": 3, "init": ALL[[0] * 20]},
    {"method": "minibatch"},
    {"method": "minibatch", "epochs": 0.3, "max_iter": 1},
):
    gives_the_bits_of_one_process(flashkmeans.fit, 20, **options)
grouped = gives_the_bits_of_one_process(flashkmeans.assign, ALL[:20], group=True)
np.testing.assert_array_equal(fetch(grouped.order), np.argsort(fetch(grouped.labels), kind="stable"))

batch = flashkmeans.Plan().fit(ALL.reshape(3000, 2, 6).swapaxes(0, 1)[:, OWN], 5, process_group=WORLD)
np.testing.assert_array_equal(batch.centroids[1], flashkmeans.fit(ALL[:, 6:], 5).centroids)

spoiled = ROWS.clone()
if LAST:
    spoiled[-1, 2] = torch.nan
for method in ("lloyd", "minibatch"):
    message = raises_on_all(ValueError, "row 2999, column 2 is NaN", lambda m=method: fit(spoiled, method=m))
    assert message.startswith("row" if LAST else f"rank {SIZE - 1} of the process group failed: ")
raises_on_all(ValueError, "shape is", lambda: fit(ROWS.ravel() if LAST else ROWS))
raises_on_all(ValueError, "metric is 'l1'", lambda: fit(metric="l1" if LAST else "l2"))
raises_on_all(ValueError, "is unknown", lambda: fit(device="tpu" if LAST else "auto"))
raises_on_all(ValueError, "number of rows, 3000", lambda: fit(k=3001))
raises_on_all(TypeError, "whole number", lambda: fit(k=2.5 if LAST else 20))
raises_on_all(TypeError, "itterations", lambda: fit(**({"itterations": 3} if LAST else {})))
raises_on_all(flashkmeans.Cancelled, "cancelled", lambda: fit(on_progress=lambda at: not (LAST and at.iteration)))
raises_on_all(
    RuntimeError if not LAST else ZeroDivisionError, "zero", lambda: fit(on_progress=lambda _: 1 / (not LAST))
)
tight = flashkmeans.Plan(device_memory=1000, host_memory=1000) if LAST else "auto"
raises_on_all(MemoryError, "budget", lambda: fit(device=tight))
if SIZE > 1:
    raises_on_all(ValueError, "different options", lambda: fit(seed=RANK))
    raises_on_all(ValueError, "different options", lambda: fit(ROWS[:, :5] if LAST else ROWS))

    shortages = [MemoryError()] * LAST

    def short_once(_):
        if shortages:
            raise shortages.pop()

    assert torch.equal(fit(on_progress=short_once).centroids, fit().centroids)

    ends = dist.new_group([0, SIZE - 1])
    if RANK in (0, SIZE - 1):
        assert flashkmeans.fit(ROWS, 20, process_group=ends).inertia == flashkmeans.fit(ALL, 20).inertia
    else:
        with pytest.raises(TypeError, match="that has this rank"):
            flashkmeans.fit(ROWS, 20, process_group=ends)

assert flashkmeans.fit(ALL[:50], 5).counts.sum() == 50  # A later call is alone again.
dist.barrier()
dist.destroy_process_group()
print(f"rank {RANK} passed")
