import pickle

import numpy as np
import pytest

import flashkmeans
from flashkmeans import ProductQuantizer, ResidualQuantizer


@pytest.mark.parametrize("kind", [ProductQuantizer, ResidualQuantizer])
def test_codebooks_can_be_saved_and_restored(x, kind):
    quantizer = kind(3, 16).train(x)
    codes = quantizer.encode(x)
    for copy in (pickle.loads(pickle.dumps(quantizer)), kind.from_centroids(quantizer.centroids)):
        np.testing.assert_array_equal(copy.encode(x), codes)
    exact = quantizer.decode(codes, dtype="float64")
    np.testing.assert_array_equal(quantizer.decode(codes[::2]), exact[::2].astype(np.float32), strict=True)
    assert ((x - exact) ** 2).mean() < x.var() / 2
    assert quantizer.decode(quantizer.encode(x[:0])).shape == (0, 12)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        (ProductQuantizer, "-m 3 -k 8 --rotate --coarse coarse.npy"),
        (ProductQuantizer, "-m 2 -k 8 --balance 1"),
        (ResidualQuantizer, "--kind residual -k 9,4,300 --beam 3"),
    ],
)
def test_a_file_of_the_command_encodes_as_the_command_does(x, kind, flags, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x)
    np.save("coarse.npy", x[:5])
    command(f"quantize x.npy {flags} --max-iter 2 -o q.h5 --export-codes codes.npy -q")
    encoded = kind.load("q.h5").encode(x)
    np.testing.assert_array_equal(encoded[0] if "--coarse" in flags else encoded, np.load("codes.npy"))
    with pytest.raises(ValueError, match=r"q\.h5 holds a \w+ quantizer, not a"):
        (ProductQuantizer if kind is ResidualQuantizer else ResidualQuantizer).load("q.h5")
    with pytest.raises(ValueError, match=r"x\.npy"):
        kind.load("x.npy")


def test_options_are_those_of_fit(x):
    options = {"seed": 3, "max_iter": 4, "init": "random", "weights": np.linspace(0, 1, len(x)), "sample": 300}
    np.testing.assert_array_equal(
        ProductQuantizer(2, 8).train(x, **options).centroids[1], flashkmeans.fit(x[:, 6:], 8, **options).centroids
    )


def test_misuse_is_named(x):
    with pytest.raises(ValueError, match="not been trained"):
        ProductQuantizer(3).encode(x)
    with pytest.raises(ValueError, match="12 columns cannot be cut into 5"):
        ProductQuantizer(5).train(x)
    quantizer = ProductQuantizer(3, 4).train(x)
    with pytest.raises(ValueError, match="6 columns"):
        quantizer.encode(x[:, :6])
    with pytest.raises(ValueError, match="N x 3 of uint8"):
        quantizer.decode(np.zeros((2, 3), np.int64))


def test_a_residual_quantizer_with_every_option(x):
    lists = flashkmeans.fit(x, 5)
    options = {"k": [4, 300, 9], "beam": 6, "coarse": lists}
    plain = ResidualQuantizer(3, **{**options, "beam": 1}).train(x)
    quantizer = ResidualQuantizer(3, **options).train(x, refine=3)
    codes, labels = quantizer.encode(x)
    np.testing.assert_array_equal(labels, lists.labels, strict=True)
    assert codes.dtype == np.uint16
    words = quantizer.centroids[np.arange(3), codes]
    rough = quantizer.decode(codes[:, :2], labels, dtype="float64")
    np.testing.assert_array_equal(rough, words[:, :2].sum(1) + lists.centroids[labels])

    stats = quantizer.evaluate(x)
    assert stats.error == pytest.approx(np.square(x - quantizer.decode(codes, labels)).sum(1).mean(), rel=1e-5)
    assert stats.error < plain.evaluate(x).error
    np.testing.assert_array_equal(stats.counts[2], np.bincount(codes[:, 2], minlength=300))
    for copy in (
        pickle.loads(pickle.dumps(quantizer)),
        ResidualQuantizer.from_centroids(quantizer.centroids, **options),
    ):
        np.testing.assert_array_equal(copy.encode(x)[0], codes)
    with pytest.raises(ValueError, match="needs the rows' labels"):
        quantizer.decode(codes)
    with pytest.raises(flashkmeans.Cancelled):
        quantizer.encode(x, on_progress=lambda progress: False)


def test_a_rotated_quantizer_is_a_plain_one_on_rotated_rows(x):
    quantizer = ProductQuantizer(3, 8, rotate=True).train(x)
    codes = quantizer.encode(x)
    np.testing.assert_array_equal(
        ProductQuantizer.from_centroids(quantizer.centroids).encode(x @ quantizer.rotation), codes
    )
    copy = ProductQuantizer.from_centroids(quantizer.centroids, rotation=quantizer.rotation)
    np.testing.assert_array_equal(copy.decode(codes), quantizer.decode(codes))
    assert repr(copy) == "ProductQuantizer(codebooks=3, k=8, rotate=True)"


def test_a_pickle_without_the_newer_attributes_encodes_alike(x):
    quantizer = ResidualQuantizer(3, 8).train(x)
    old = ResidualQuantizer.__new__(ResidualQuantizer)
    vars(old).update(codebooks=3, k=8, _centroids=quantizer.centroids)
    np.testing.assert_array_equal(old.encode(x), quantizer.encode(x))


def test_codes_agree_with_those_of_faiss(x):
    faiss = pytest.importorskip("faiss")
    rows = x.astype(np.float32)
    product, residual = ProductQuantizer(3).train(rows), ResidualQuantizer(3, 16, beam=5).train(rows, refine=2)
    pq, rq = faiss.ProductQuantizer(12, 3, 8), faiss.ResidualQuantizer(12, 3, 4)
    faiss.copy_array_to_vector(product.centroids.astype(np.float32).ravel(), pq.centroids)
    faiss.copy_array_to_vector(residual.centroids.astype(np.float32).ravel(), rq.codebooks)
    rq.is_trained = True
    assert (pq.compute_codes(rows) == product.encode(rows)).mean() > 0.99
    assert (faiss.unpack_bitstrings(rq.compute_codes(rows), 3, 4) == residual.encode(rows)).mean() > 0.99
