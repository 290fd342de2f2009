"""`colsel.interpolative` beside SciPy's module, and the `cx` and `cur` commands."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
import scipy.linalg.interpolative as theirs
from click.testing import CliRunner
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import colsel
import colsel.interpolative as ours
from colsel import gallery
from colsel.cli import main

VALUES = np.logspace(0, -14, 29)
A = gallery.with_singular_values(VALUES, (160, 140), dtype=complex, rng=0)
every_kind = pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, aslinearoperator])


@pytest.mark.parametrize("name", ours.__all__)
def test_arguments_are_those_of_scipy(name):
    def arguments(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.default) for parameter in parameters]

    assert arguments(ours) == arguments(theirs)


@every_kind
def test_scipy_can_reconstruct_our_decomposition(kind):
    k, idx, proj = ours.interp_decomp(kind(A), 1e-11, rng=0)
    assert sorted(idx) == list(range(140)) and proj.shape == (k, 140 - k)
    rebuilt = theirs.reconstruct_matrix_from_id(A[:, idx[:k]], idx, proj)
    assert np.linalg.norm(A - rebuilt) <= 1e-11 * np.linalg.norm(A)


def test_we_can_reconstruct_scipys_decomposition():
    idx, proj = theirs.interp_decomp(A, 10, rand=False)
    B, P = ours.reconstruct_skel_matrix(A, 10, idx), ours.reconstruct_interp_matrix(idx, proj)
    np.testing.assert_array_equal(P, theirs.reconstruct_interp_matrix(idx, proj))
    np.testing.assert_allclose(ours.reconstruct_matrix_from_id(B, idx, proj), B @ P)
    U, S, V = ours.id_to_svd(B, idx, proj)
    np.testing.assert_allclose((U * S) @ V.conj().T, B @ P, atol=1e-14)


@pytest.mark.parametrize("low", [np.zeros((6, 5)), np.outer(np.arange(6), np.arange(5))])
def test_a_rank_past_the_matrixs_keeps_the_shapes(low):
    (idx, proj), (U, S, V) = ours.interp_decomp(low, 3), ours.svd(low, 3)
    np.testing.assert_allclose(low[:, idx[:3]] @ proj, low[:, idx[3:]], atol=1e-13)
    np.testing.assert_allclose((U * S) @ V.T, low, atol=1e-13)
    np.testing.assert_allclose([U.T @ U, V.T @ V], [np.eye(3)] * 2, atol=1e-14)


@every_kind
def test_values_norms_and_ranks(kind):
    np.testing.assert_allclose(ours.svd(kind(1e100 * A), 5, rand=False)[1], 1e100 * VALUES[:5])
    assert ours.estimate_rank(kind(A), 2e-9, rng=0) == np.count_nonzero(VALUES > 2e-9)
    assert ours.estimate_spectral_norm(kind(A), rng=0) == pytest.approx(1)
    assert ours.estimate_spectral_norm_diff(kind(A), kind(3 * A), rng=0) == pytest.approx(2)
    assert ours.estimate_spectral_norm_diff(kind(A), kind(A), rng=0) == 0


def test_bad_calls_raise_value_errors():
    for call in (
        lambda: ours.interp_decomp(A, 141),
        lambda: ours.interp_decomp(A, -1),
        lambda: ours.interp_decomp(A.astype(np.complex64), 3),
        lambda: ours.reconstruct_interp_matrix([0, 0, 1], np.ones((1, 2))),
        lambda: ours.id_to_svd(np.ones((4, 2)), [0, 2, 1], np.ones((1, 2))),
    ):
        with pytest.raises(ValueError):
            call()


@pytest.fixture
def table(tmp_path):
    values = np.random.default_rng(0).standard_normal((6, 4))
    frame = pd.DataFrame(values, list("uvwxyz"), ["age", "height", "mass", "pulse"])
    frame.to_csv(tmp_path / "table.csv", index_label="who")
    return frame, [str(tmp_path / "table.csv"), "--row-names", "who", "-k", "2"]


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


def test_the_cx_command_prints_and_saves_names(table, tmp_path):
    frame, source = table
    expected = colsel.cx(frame, 2, include=[2], standardize=True)
    files = "-o", tmp_path / "cx.npz", "-o", tmp_path / "cx.csv"
    lines = run("cx", *source, "--include", "mass", *files).splitlines()
    assert [line.split()[0] for line in lines if line[0] == " "][1:] == expected.labels.tolist()
    assert pd.read_csv(tmp_path / "cx.csv")["label"].tolist() == expected.labels.tolist()
    np.testing.assert_allclose(colsel.io.load(tmp_path / "cx.npz").to_dense(), expected.to_dense())
    rows = json.loads(run("cx", *source, "--rows", "--json"))
    assert rows["labels"] == colsel.cx(frame, 2, axis=0, standardize=True).labels.tolist()


def test_the_cur_command_names_both_sides(table, tmp_path):
    frame, source = table
    expected = colsel.cur(frame, 2, include_rows=[3], standardize=True)
    labels = [*expected.row_labels, *expected.column_labels]
    summary = run("cur", *source, "--include-rows", "x", "-o", tmp_path / "cur.csv")
    assert f"Columns: {labels[2]}, {labels[3]}" in summary and f"Rows: x, {labels[1]}" in summary
    assert pd.read_csv(tmp_path / "cur.csv")["label"].tolist() == labels
    figures = json.loads(run("cur", *source, "--include-rows", "x", "--json"))
    assert figures["indices"] == expected.columns.tolist()
    assert figures["error"] == pytest.approx(expected.error)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("request_", [2e-7, 1e-12, 12])
def test_the_svd_of_a_large_matrix_of_low_rank_is_the_shortest(dtype, request_):
    values = 10.0 ** -np.arange(0.1, 20, 0.7)
    B = gallery.with_singular_values(values, (340, 300), dtype=dtype, rng=0)
    U, S, V = ours.svd(B, request_)
    assert len(S) == (request_ if request_ > 1 else np.sum(values > request_ * values[0]))
    np.testing.assert_allclose(S, values[: len(S)], rtol=1e-3)
    np.testing.assert_allclose([U.conj().T @ U, V.conj().T @ V], [np.eye(len(S))] * 2, atol=1e-13)
    assert np.linalg.norm(B - (U * S) @ V.conj().T) <= 1.01 * np.linalg.norm(values[len(S) :])


@pytest.mark.parametrize("shape", [(1, 5), (5, 1), (3, 3), (200, 150)])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_spectral_norm_of_a_flat_spectrum_is_approached_from_below(shape, scale):
    B = np.random.default_rng(0).normal(size=shape)
    ratio = ours.estimate_spectral_norm(B * scale, rng=0) / scale / np.linalg.norm(B, 2)
    assert 1 - 1e-4 < ratio < 1 + 1e-13
    B[0, 0] = np.nan
    with pytest.raises(colsel.InputError, match="finite"):
        ours.estimate_spectral_norm(B)


PRECISION_CASES = {
    "step": [1] * 100 + [0.05],
    "two steps": [1] * 60 + [0.05, 0.03, 0.02] + [1e-4] * 40,
    "slow": 0.93 ** np.arange(120),
    "floor": [1] * 40 + [2e-4] * 80,
}


@every_kind
@pytest.mark.parametrize("rand", [False, True])
@pytest.mark.parametrize("name", PRECISION_CASES)
def test_eps_holds_in_both_norms(name, rand, kind):
    values = np.array(PRECISION_CASES[name], float)
    dtype = complex if rand else float
    B = gallery.with_singular_values(1e50 * values, (170, 140), dtype=dtype, rng=0)
    k, idx, proj = ours.interp_decomp(kind(B), 1e-2, rand, rng=0)
    U, S, V = ours.svd(kind(B), 1e-2, rand, rng=0)
    for rebuilt in (
        theirs.reconstruct_matrix_from_id(B[:, idx[:k]], idx, proj),
        (U * S) @ V.conj().T,
    ):
        for norm in 2, "fro":
            assert np.linalg.norm(B - rebuilt, norm) <= 1e-2 * np.linalg.norm(B, norm)
    # Neither is bought with needless columns.
    assert len(S) <= np.count_nonzero(values > 1e-2) + 6
    assert k <= theirs.interp_decomp(B, 1e-2, rand=False)[0] + 12


def test_eps_holds_in_the_two_norm_for_a_large_matrix_of_low_rank():
    B = gallery.with_singular_values(np.array([1] * 25 + [3e-8]), (700, 600), rng=0)
    assert len(ours.svd(B, 1e-8)[1]) == ours.interp_decomp(B, 1e-8)[0] == 26
