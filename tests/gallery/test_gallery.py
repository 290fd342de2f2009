"""The gallery's matrices have the properties that they promise, and the examples' checks hold."""

import importlib

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from colsel import InputError, gallery


@pytest.mark.parametrize("dtype", [float, complex])
def test_prescribed_spectra(dtype):
    values = [5.0, 2.0, 2.0, 1e-3]
    A = gallery.with_singular_values(values, (9, 5), dtype=dtype, rng=0)
    assert A.dtype == dtype
    assert_allclose(scipy.linalg.svdvals(A), [*values, 0], atol=1e-14)
    K = gallery.with_eigenvalues(values, 5, dtype=dtype, rng=0)
    assert np.array_equal(K, K.conj().T)
    assert_allclose(np.linalg.eigvalsh(K)[::-1], [*values, 0], atol=1e-14)
    with pytest.raises(InputError, match="rank at most 3"):
        gallery.with_eigenvalues(values, 3)


def test_kahan_hides_its_rank_from_pivoted_qr():
    A = gallery.kahan(60)
    R, pivots = scipy.linalg.qr(A, mode="r", pivoting=True)
    assert pivots.tolist() == list(range(60))
    assert abs(R[-1, -1]) > 1e6 * scipy.linalg.svdvals(A)[-1]


def test_hilbert():
    assert np.array_equal(gallery.hilbert(7), scipy.linalg.hilbert(7))


def test_point_sets():
    assert_allclose(np.cov(gallery.gaussian_cloud(5000, 3, rng=0).T), np.eye(3), atol=0.1)
    radii = np.linalg.norm(gallery.spiral(500), axis=1)
    assert radii.max() == pytest.approx(10) and np.median(radii) < 1
    face = gallery.smiley(1000, rng=0)
    assert face.shape == (1000, 2) and (np.linalg.norm(face - [4, 4], axis=1) < 2).sum() == 10


@pytest.mark.parametrize(
    ("name", "extra", "said"),
    [("three_wells", "deeptime", "timescales of three states"), ("dna_hairpin", "RNA", "folding")],
)
def test_examples_pass_their_checks(name, extra, said, capsys):
    pytest.importorskip(extra)
    importlib.import_module(f"examples.{name}").main()
    assert said in capsys.readouterr().out
