import importlib

import pytest


@pytest.mark.parametrize("name", ["enzyme_turnover", "cell_fates", "ocean_gyres"])
def test_the_example_passes_its_checks_and_draws(name, tmp_path):
    importlib.import_module(f"examples.{name}").main(tmp_path)
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
