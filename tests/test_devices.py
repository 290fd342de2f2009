"""The GPU path, on every array library and device that is at hand."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import colsel
from benchmarks.gpu import CHECKS, points


@pytest.fixture(params=["array_api_strict", "torch", "torch on a GPU", "cupy"])
def move(request):
    library = pytest.importorskip(request.param.split()[0])
    if request.param != "torch on a GPU":
        return library.asarray
    if not library.cuda.is_available():
        pytest.skip("no GPU")
    return partial(library.asarray, device="cuda")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_results_are_right_and_stay_on_their_device(move, check, dtype):
    check(move, dtype)


def test_reduced_precision_products_are_refused():
    torch = pytest.importorskip("torch")
    with torch.autocast("cpu"), pytest.raises(colsel.InputError, match="TF32"):
        colsel.nystrom(torch.eye(5), 2)


def test_the_host_does_not_wait_for_each_pick(monkeypatch):
    torch = pytest.importorskip("torch")
    waits = []
    for name in ("numpy", "__bool__", "__float__", "__int__"):
        method = getattr(torch.Tensor, name)
        monkeypatch.setattr(
            torch.Tensor, name, lambda *a, method=method, **k: waits.append(1) or method(*a, **k)
        )
    kernel, counts = colsel.Kernel(torch.asarray(points(2000, float, 10))), []
    for k in (4, 60):  # one round each
        waits.clear()
        colsel.nystrom(kernel, k, rng=0)
        counts.append(len(waits))
    assert 0 < counts[1] <= counts[0]


def test_the_gpu_checks_need_only_the_scientific_stack():
    pytest.importorskip("torch")
    code = """
import sys
from importlib.machinery import PathFinder
absent = "numba pandas psutil tqdm click matplotlib pyarrow polars rich".split()
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
import numpy, torch
from benchmarks.gpu import CHECKS
for check in CHECKS:
    check(torch.asarray, numpy.float32)
"""
    root = Path(__file__).parent.parent
    assert subprocess.run([sys.executable, "-c", code], cwd=root, check=False).returncode == 0
