"""Files that a plain reader would take for something else without a word."""

import numpy as np
import pytest

from colsel import InputError, io


def test_a_header_of_years_needs_a_flag(tmp_path):
    (path := tmp_path / "prices.csv").write_text("2021,2022,2023\n1.5,2.5,4\n3,1,2\n")
    with pytest.raises(InputError, match="--header"):
        io.read_matrix(path)
    assert io.read_matrix(path, header=True).column_labels.tolist() == ["2021", "2022", "2023"]
    assert io.read_matrix(path, header=False).values.shape == (3, 3)


@pytest.mark.parametrize("number", ["2,5", "2.5D3"])
def test_a_late_odd_number_in_matrix_market_is_refused(tmp_path, number):
    text = "%%MatrixMarket matrix array real general\n% 3D, made 2020\n100 1\n" + "1\n" * 99
    (path := tmp_path / "late.mtx").write_text(f"{text}{number}\n")
    with pytest.raises(InputError, match=number):
        io.read_matrix(path)
    path.write_text(f"{text}1\n")
    assert np.array_equal(io.read_matrix(path).values, np.ones((100, 1)))
