"""Each example asserts its own claim, and draws a picture."""

import importlib

import pytest

NAMES = """kernel_regression spectral_clustering sensor_placement polynomial_design model_reduction
redundant_features feature_selection cold_start"""


@pytest.mark.parametrize("name", NAMES.split())
def test_example(name, tmp_path):
    importlib.import_module(f"examples.{name}").main(tmp_path)
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
