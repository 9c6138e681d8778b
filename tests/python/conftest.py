import importlib
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import flashkmeans

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def unavailable(reason):
    if os.environ.get("FLASHKMEANS_REQUIRE_GPU"):
        pytest.fail(reason)
    pytest.skip(reason)


def on_gpu(name):
    if not flashkmeans.list_gpus():
        unavailable("there is no usable GPU")
    try:
        return importlib.import_module(name)
    except ImportError:
        unavailable(f"{name} is not installed")


@pytest.fixture
def cuda_torch():
    return on_gpu("torch")


@pytest.fixture
def cupy():
    return on_gpu("cupy")


@pytest.fixture(params=["numpy", "torch-cpu", "jax-cpu", "torch-cuda", "cupy-cuda", "jax-cuda"])
def framework(request):
    """`put` moves a NumPy array there; `get` checks that an array is there, and brings it back."""
    name, _, device = request.param.partition("-")
    module = on_gpu(name) if device == "cuda" else pytest.importorskip(name)

    def put(array):
        if name == "torch":
            if array.dtype.name == "bfloat16":
                return module.tensor(array.view(np.int16), device=device).view(module.bfloat16)
            return module.tensor(array, device=device)
        if name == "jax":
            with module.enable_x64(True):
                return module.device_put(array, module.devices(device)[0])
        return module.array(array)

    def get(array):
        example = put(np.zeros(1, np.float32))
        assert type(array) is type(example)
        assert getattr(array, "device", None) == getattr(example, "device", None)
        return array.cpu().numpy() if name == "torch" else array.get() if name == "cupy" else np.asarray(array)

    return SimpleNamespace(name=name, put=put, get=get)


@pytest.fixture(scope="session")
def program():
    path = Path(flashkmeans.__file__).parents[2] / "flashkmeans"
    if not path.is_file():
        pytest.skip("the program was not built beside the package")
    return path


@pytest.fixture
def command(program):
    """Runs the program, and returns what it prints."""
    return lambda line: subprocess.check_output([program, *line.split()], text=True)


@pytest.fixture
def x():
    """Small whole numbers, which every element type holds exactly."""
    return np.random.default_rng(0).integers(0, 100, (600, 12)).astype(np.float32)
