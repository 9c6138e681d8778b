"""Arrays of every framework, on the CPU and on a GPU, against NumPy on the CPU."""

import subprocess
import sys

import numpy as np
import pytest
from same import assert_same

import flashkmeans
from flashkmeans._inputs import open_data


def on_cpu(x, *args, **options):
    return flashkmeans.fit(x, *args, device="cpu", **options)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])
def test_every_type_gives_the_same_bits_where_the_rows_are(framework, x, dtype):
    rows = framework.put(x.astype(dtype))
    assert_same(flashkmeans.fit(rows, 9), on_cpu(x, 9), framework.get)
    np.testing.assert_array_equal(framework.get(rows), x)


def test_bfloat16(framework, x):
    if framework.name == "cupy":
        pytest.skip("not every CuPy has bfloat16")
    ml_dtypes = pytest.importorskip("ml_dtypes")
    assert_same(flashkmeans.fit(framework.put(x.astype(ml_dtypes.bfloat16)), 9), on_cpu(x, 9), framework.get)


def test_integers_may_reach_two_to_the_53(framework):
    rows = np.array([[0], [2**53], [-(2**53)], [2**53 + 1]])
    assert flashkmeans.fit(framework.put(rows[:3]), 3).inertia == 0
    with pytest.raises(ValueError, match="row 3 holds 9007199254740993"):
        flashkmeans.fit(framework.put(rows), 3)


@pytest.mark.parametrize("view", [lambda a: a[::2, 1:8], lambda a: a.reshape(600, 3, 4).swapaxes(0, 1)])
def test_strided_views_are_read_in_place(framework, x, view):
    rows = view(framework.put(x))
    assert open_data(rows).array is rows
    assert_same(flashkmeans.fit(rows, 6), on_cpu(view(x).copy(), 6), framework.get)


def test_a_transpose_is_copied(framework, x):
    assert_same(flashkmeans.fit(framework.put(x.T.copy()).T, 6), on_cpu(x, 6), framework.get)


def test_start_and_weights_may_be_anywhere(framework, x):
    start, weights = x[:6], np.linspace(0, 2, len(x))
    expected = on_cpu(x, init=start, weights=weights)
    there = {"init": framework.put(start), "weights": framework.put(weights)}
    assert_same(flashkmeans.fit(framework.put(x), **there), expected, framework.get)
    assert_same(flashkmeans.fit(framework.put(x), init=start, weights=weights), expected, framework.get)
    assert_same(flashkmeans.fit(x, **there), expected)


@pytest.mark.parametrize(("shape", "sets"), [((300, 24), ()), ((3, 100, 24), ()), ((3, 100, 24), (3,)), ((0, 24), ())])
def test_assign_without_options_gives_the_whole_result(framework, x, shape, sets):
    values = x.ravel().astype(np.float16)
    rows, centroids = (values[: np.prod(size)].reshape(size) for size in (shape, (*sets, 7, 24)))
    result = flashkmeans.assign(framework.put(rows), framework.put(centroids))
    expected = flashkmeans.assign(rows, centroids, device="cpu")
    assert_same(result, expected, framework.get)
    assert result._run == expected._run


def test_assign_repeats_a_weighted_batch_with_every_output(framework, x):
    batch, weights = x.reshape(2, 300, 12), np.linspace(0, 2, 600).reshape(2, 300)
    expected = on_cpu(batch, 5, weights=weights, distances=True, group=True)
    rows, weights = framework.put(batch), framework.put(weights)
    fitted = flashkmeans.fit(rows, 5, weights=weights)
    result = flashkmeans.assign(rows, fitted.centroids, weights=weights, distances=True, group=True)
    for name in ("centroids", "labels", "counts", "distances", "order", "offsets"):
        np.testing.assert_array_equal(framework.get(getattr(result, name)), getattr(expected, name), strict=True)
    np.testing.assert_array_equal(result.inertia, expected.inertia)


def test_a_later_call_leaves_earlier_results_alone(framework, x):
    first = flashkmeans.fit(framework.put(x), 5)
    flashkmeans.fit(framework.put(x + 1), 5, seed=1)
    assert_same(first, on_cpu(x, 5), framework.get)


@pytest.mark.parametrize("kind", [flashkmeans.ProductQuantizer, flashkmeans.ResidualQuantizer])
@pytest.mark.parametrize("k", [16, 300])
def test_quantizers(framework, x, kind, k):
    expected = kind(3, k).train(x, max_iter=3, device="cpu")
    expected_codes = expected.encode(x, device="cpu")
    quantizer = kind(3, k).train(framework.put(x), max_iter=3)
    np.testing.assert_array_equal(quantizer.centroids, expected.centroids)
    codes = quantizer.encode(framework.put(x))
    np.testing.assert_array_equal(framework.get(codes), expected_codes, strict=True)
    np.testing.assert_array_equal(framework.get(quantizer.decode(codes)), expected.decode(expected_codes), strict=True)
    with pytest.raises(ValueError, match=f"a code is {k}"):
        quantizer.decode(framework.put(np.full_like(expected_codes, k)))


def test_tensors_that_need_gradients(x):
    torch = pytest.importorskip("torch")
    assert_same(flashkmeans.fit(torch.nn.Parameter(torch.tensor(x)), 5), on_cpu(x, 5))


def test_tensors_that_are_negated_lazily(x):
    torch = pytest.importorskip("torch")
    assert_same(flashkmeans.fit(torch._neg_view(torch.tensor(x)), 5), on_cpu(-x, 5))


def test_any_dlpack_producer_on_the_host(x):
    class Producer:
        __dlpack__ = staticmethod(x.__dlpack__)
        __dlpack_device__ = staticmethod(x.__dlpack_device__)

    assert_same(flashkmeans.fit(Producer(), 5), on_cpu(x, 5))


@pytest.mark.parametrize("side_stream", [False, True])
def test_work_starts_after_what_pytorch_has_queued(cuda_torch, x, side_stream):
    torch = cuda_torch
    source = torch.tensor(x, device="cuda")
    rows = torch.full_like(source, torch.nan)
    flashkmeans.fit(source, 5)  # Once warm, nothing in a call waits for the whole device by chance.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else torch.cuda.default_stream()):
        torch.cuda._sleep(200_000_000)
        rows.copy_(source)
        result = flashkmeans.fit(rows, 5)
    assert_same(result, on_cpu(x, 5), lambda tensor: tensor.cpu().numpy())


def test_work_starts_after_what_cupy_has_queued(cupy, x):
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { long long t = clock64(); while (clock64() - t < 200000000); }', "spin"
    )
    source = cupy.asarray(x)
    rows = cupy.full_like(source, np.nan)
    flashkmeans.fit(source, 5)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        spin((1,), (1,), ())
        rows[...] = source
        result = flashkmeans.fit(rows, 5)
    assert_same(result, on_cpu(x, 5), cupy.asnumpy)


def test_device_memory_is_kept_between_calls_until_it_is_released(cuda_torch):
    torch = cuda_torch
    rows = torch.randn(1 << 20, 32, device="cuda")

    def free_after_fit():
        flashkmeans.fit(rows, init=rows[:64], max_iter=2)
        return torch.cuda.mem_get_info()[0]

    warm = free_after_fit()
    assert free_after_fit() == warm
    flashkmeans.release_memory()
    assert torch.cuda.mem_get_info()[0] > warm


def test_a_gpu_without_its_tensor_cores_warns_once(cuda_torch, monkeypatch):
    monkeypatch.setenv("FLASHKMEANS_TENSOR_CORES", "off")
    script = "import flashkmeans\nfor _ in range(2): assert flashkmeans.fit([[0], [1]], 2, device='cuda').inertia == 0"
    done = subprocess.run([sys.executable, "-Walways", "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr.count("RuntimeWarning: cuda:0 runs without its tensor cores") == 1
