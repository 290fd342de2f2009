"""Each example asserts its own claim, and draws a picture."""

import importlib

import pytest


@pytest.mark.parametrize(
    "name",
    [
        "image_compression",
        "density_matrix",
        "stock_correlations",
        "nucleotide_fingerprints",
        "localized_orbitals",
        "prune_network",
    ],
)
def test_example(name, tmp_path):
    importlib.import_module(f"examples.{name}").main(tmp_path)
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
