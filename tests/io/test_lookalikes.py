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


@pytest.mark.parametrize("number", ["2,5", "2.5-100"])
def test_a_late_odd_number_in_matrix_market_is_refused(tmp_path, number):
    text = "%%MatrixMarket matrix array real general\n% 3D, made 2020\n100 1\n" + "1\n" * 99
    (path := tmp_path / "late.mtx").write_text(f"{text}{number}\n")
    with pytest.raises(InputError, match=number):
        io.read_matrix(path)
    path.write_text(f"{text}1\n")
    assert np.array_equal(io.read_matrix(path).values, np.ones((100, 1)))


def test_states_that_differ_only_in_case_need_a_flag(write):
    path = write("walk.csv", "state\nopen\nshut\nOpen\nshut\naB\nAb\n")
    with pytest.raises(InputError, match=r"'Open' and 'open'.*--ignore-case"):
        io.read_trajectories(path)
    rest = ["shut", "aB", "Ab"]
    for match, third in [(True, "Open"), (False, "open")]:
        (run,) = io.read_trajectories(path, match_case=match)
        assert run.tolist() == ["open", "shut", third, *rest]
    path = write("edges.csv", "from,to,rate\nopen,shut,2\nSHUT,open,1\n")
    with pytest.raises(InputError, match="--ignore-case"):
        io.read_chain(path)
    assert io.read_chain(path, match_case=False).stationary == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("gap", ["n/a", "#DIV/0!", "NaN", "-"])
def test_a_missing_number_is_no_state(write, gap):
    with pytest.raises(InputError, match=f"edge 2 lacks one end.*{gap}"):
        io.read_edges(write("edges.csv", f"source,target\n1,2\n2,{gap}\n3,1\n"))
    (run,) = io.read_trajectories(write("walk.csv", f"state\n1\n2\n{gap}\n1\n2\n"))
    assert run.tolist() == [1, 2, None, 1, 2] or (gap == "NaN" and np.isnan(run[2]))


@pytest.mark.parametrize("text", ["i,j,k,value\n1,1,2,1.5\n2,1,1,-2\n", "1;1;2;1,5\n2;1;1;-2\n"])
def test_a_tensor_as_a_table(write, text):
    dense = io.read_tensor(write("t.csv", text)).values.to_dense()
    assert dense.tolist() == [[[0, 1.5]], [[-2, 0]]]
