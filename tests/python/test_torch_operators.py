import pytest

import flashkmeans

torch = pytest.importorskip("torch")
operators = pytest.importorskip("flashkmeans.torch")


@pytest.fixture(params=["cpu", "cuda"])
def keys(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda_torch")
    return torch.randn(3, 400, 24, generator=torch.Generator().manual_seed(0)).to(request.param)


def expected(x, init, iterations, metric="l2"):
    return flashkmeans.fit(
        x.cpu(), init=init.cpu(), max_iter=iterations, tol=0, empty="keep", metric=metric, device="cpu"
    )


def assert_as_expected(result, *args):
    want = expected(*args)
    torch.testing.assert_close([part.cpu() for part in result], [want.centroids, want.labels], rtol=0, atol=0)


def step(x, centroids):
    fitted = operators.fit(x * 2, centroids, 3)
    return fitted.centroids, operators.assign(x * 2, fitted.centroids)


@pytest.mark.parametrize("dtype", ["int8", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_the_bits_are_those_of_the_library(keys, dtype, metric):
    keys = (keys * 20).to(getattr(torch, dtype))
    for x, init in ((keys, keys[:, :9]), (keys, keys[0, :9]), (keys[1, ::2, 1:], keys[0, :9, 1:])):
        assert_as_expected(operators.fit(x, init, 4, metric=metric), x, init, 4, metric)
        assert torch.equal(operators.assign(x, init, metric=metric).cpu(), expected(x, init, 0, metric).labels)


def test_any_strides_and_no_gradients(keys):
    x = torch.nn.Parameter(keys).transpose(1, 2)
    init = x[0, :5].expand(3, -1, -1)
    result = operators.fit(x, init, 2)
    assert_as_expected(result, x, init, 2)
    assert not result.centroids.requires_grad
    assert operators.assign(keys[0, :0], keys[0, :5]).shape == (0,)


def test_invalid_values_show_in_the_outputs(keys):
    init = keys[:, 10:15].clone()
    labels, fitted = operators.assign(keys, init), operators.fit(keys, init, 2)
    keys[0, 7, 3], init[1, 2, 0] = torch.nan, torch.inf
    labels[0, 7] = labels[1] = fitted.labels[:2] = -1
    fitted.centroids[:2] = torch.nan
    assert torch.equal(operators.assign(keys, init), labels)
    torch.testing.assert_close(operators.fit(keys, init, 2), fitted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: operators.assign(x[0], x), ValueError, "shapes are"),
        (lambda x: operators.assign(x, x[:2]), ValueError, "2 problems"),
        (lambda x: operators.assign(x, x[0, :, :5]), ValueError, "5 dimensions"),
        (lambda x: operators.assign(x, x[0, :0]), ValueError, "0 clusters"),
        (lambda x: operators.assign(x.long(), x), TypeError, "int64"),
        (lambda x: operators.assign(x, x, metric="l1"), ValueError, "metric is 'l1'"),
        (lambda x: operators.fit(x, x, -1), ValueError, "iterations"),
        (lambda x: operators.fit(x, x, 2**40), ValueError, "iterations"),
        (lambda x: operators.fit(x[:, :5], x, 1), ValueError, "more than the 5 rows"),
    ],
)
def test_wrong_arguments_are_refused(keys, call, error, words):
    with pytest.raises(error, match=words):
        call(keys)


def test_the_registrations_are_sound(keys):
    torch.library.opcheck(torch.ops.flashkmeans.assign.default, (keys, keys[:, :9].clone(), "dot"))
    torch.library.opcheck(torch.ops.flashkmeans.fit.default, (keys.requires_grad_(), keys[0, :9].detach().clone(), 2))


def test_they_compile_into_one_graph_for_any_number_of_rows(keys):
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    init = keys[:, :9].clone()
    for x in (keys, keys[:, :300].contiguous()):
        assert_as_expected(compiled(x, init), x * 2, init, 3)


def test_a_cuda_graph_follows_new_values(cuda_torch):
    x = torch.randn(3, 4000, 64, device="cuda", dtype=torch.bfloat16)
    init = x[:, :100].clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = step(x, init)
        with pytest.raises(RuntimeError, match=r"use flashkmeans\.torch"):
            flashkmeans.assign(x, init)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_as_expected(result, x * 2, init, 3)


def test_a_call_follows_the_current_stream_and_does_not_wait(cuda_torch):
    source = torch.randn(4000, 64, device="cuda")
    x, init = torch.full_like(source, torch.nan), source[:100]
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda.synchronize()
        step(source, init)  # Loading a kernel may wait.
        torch.cuda._sleep(400_000_000)
        result = step(x.copy_(source), init)
        assert not stream.query()
    stream.synchronize()
    assert_as_expected(result, source * 2, init, 3)
