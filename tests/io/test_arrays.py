"""NumPy, SciPy, Matrix Market, MATLAB and METIS files."""

import io

import numpy as np
import pytest
import scipy.io
from scipy import sparse

from colsel import InputError, SizeError
from colsel._base.arrays import to_host
from colsel.io import arrays, read_matrix

A = np.array([[1.5, 0, 2j], [0, -3, 0]])
WRITERS = {
    "a.npy": lambda file: np.save(file, A),
    "a.npz": lambda file: np.savez_compressed(file, A=A, weights=[1, 2], note="text"),
    "csc.npz": lambda file: sparse.save_npz(file, sparse.csc_array(A)),
    "coo.npz": lambda file: sparse.save_npz(file, sparse.coo_matrix(A)),
    "dense.mtx": lambda file: scipy.io.mmwrite(file, A),
    "sparse.mtx": lambda file: scipy.io.mmwrite(file, sparse.coo_array(A)),
    "a.mat": lambda file: scipy.io.savemat(file, {"A": A, "k": 3}),
    "struct.mat": lambda file: scipy.io.savemat(file, {"P": {"A": sparse.csc_array(A), "id": "x"}}),
}


def contents(writer):
    writer(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("gz", ["", ".gz"])
@pytest.mark.parametrize("name", WRITERS)
def test_formats(write, name, gz):
    values = read_matrix(write(name + gz, contents(WRITERS[name]))).values
    assert np.array_equal(to_host(values), A)
    assert sparse.issparse(values) == name.startswith(("csc", "coo", "sparse", "struct"))


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_an_input_error(write, name):
    data = contents(WRITERS[name])
    for cut in (data[: len(data) * 2 // 5], b""):
        with pytest.raises(InputError, match=name):
            read_matrix(write(name, cut))


def test_a_large_array_is_mapped(write, monkeypatch):
    monkeypatch.setattr(arrays, "_MAPPED_FROM", 0)
    values = read_matrix(write("a.npy", contents(WRITERS["a.npy"])), columns=[0, 1]).values
    assert np.array_equal(values, A[:, :2]) and not values.flags.writeable


def test_several_arrays_need_a_choice(write):
    path = write("a.npz", contents(lambda file: np.savez(file, X=A, Y=2 * A)))
    with pytest.raises(InputError, match=r"--variable.*'X', 'Y'"):
        read_matrix(path)
    assert np.array_equal(read_matrix(path, variable="Y").values, 2 * A)


def test_pickles_are_refused(write):
    with pytest.raises(InputError, match="allow_pickle"):
        read_matrix(write("a.npy", contents(lambda file: np.save(file, np.array([{}])))))


def test_an_absurd_header_is_refused_at_once(write):
    header = "%%MatrixMarket matrix coordinate real general\n"
    with pytest.raises(SizeError, match="GiB"):
        read_matrix(write("a.mtx", header + f"9 9 {10**14}\n1 1 1\n"))
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**8, 10**8)}
    npy = contents(lambda file: np.lib.format.write_array_header_1_0(file, claim))
    with pytest.raises(SizeError, match="header"):
        read_matrix(write("a.npy", npy))


@pytest.mark.parametrize(
    ("kind", "entries", "cause"),
    [
        *(
            ("real general", f"1 1 {x}\n2 2 1", x[:2].replace("0x", "letter x"))
            for x in ("2,5", "0x1F", "5e", "5e+", "-")
        ),
        ("integer general", "1 1 1.5\n2 2 1", "1.5"),
        ("real general", "1 1.5 2\n2 2 1", "1.5"),
        ("real general", "1 1 2 3\n2 2 1 4", "got 4"),
        ("real general", "0 1 2\n2 2 1", "index 0"),
        ("real general", "1 1 2", "1 entries"),
        ("real symmetric", "1 2 5\n2 1 5", "both triangles"),
    ],
)
def test_matrix_market_is_not_misread(write, kind, entries, cause):
    text = f"%%MatrixMarket matrix coordinate {kind}\n2 2 2\n{entries}\n"
    with pytest.raises(InputError, match=cause):
        read_matrix(write("a.mtx", text))


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize("blank", [b" ", b"   ", b"\t"])
def test_each_kind_of_matrix_market(write, form, blank):
    B = np.random.default_rng(0).normal(size=(4, 4))
    for M in (B[:3], B + B.T, B - B.T, B + B.T + 1j * (B - B.T), (9 * B).astype(int), 0 * B):
        text = contents(lambda file, M=M: scipy.io.mmwrite(file, form(M))).replace(b" ", blank)
        values = read_matrix(write("a.mtx", text)).values
        assert np.array_equal(to_host(values), M) and values.dtype == M.dtype


def test_metis(write):
    graph = read_matrix(write("g.graph", "% a path\n4 2 1\n2 5\n1 5 3 7\n2 7\n\n")).values
    assert graph.toarray().tolist() == [[0, 5, 0, 0], [5, 0, 7, 0], [0, 7, 0, 0], [0, 0, 0, 0]]
    with pytest.raises(InputError, match="3 edges"):
        read_matrix(write("g.graph", "2 3\n2\n1\n"))
