import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import colsel
from colsel import InputError
from colsel.linalg.marchenko_pastur import Noise, density_curve, edges, equal_limit, unequal_limits


def factor_model(shape, factors, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(shape[0], factors)) @ rng.normal(size=(factors, shape[1]))
    return 3 * (signal + rng.normal(size=shape))


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("shape", "unit"), [((30, 8), 1), ((60, 300), 1j), ((300, 200), 1)])
def test_it_is_the_svd_of_the_standardized_data(shape, unit, kind, scale, center):
    X = factor_model(shape, 3) + unit * factor_model(shape, 1, seed=1)
    X *= np.random.default_rng(2).random(shape) < np.linspace(0.2, 1, shape[1])
    mean = X.mean(axis=0) * center
    scales = np.linalg.norm(X - mean, axis=0) / (shape[0] - center) ** 0.5 if scale else 1
    Z = (X - mean) / scales
    U, s, Vh = np.linalg.svd(Z, full_matrices=False)
    result = colsel.pca(kind(X), 4, center=center, scale=scale, accuracy=0)
    assert np.allclose(result.mean, mean) and np.allclose(result.scale, scales)
    assert np.allclose(result.explained_variance, s[:4] ** 2 / (shape[0] - center))
    assert np.allclose(result.explained_variance_ratio, s[:4] ** 2 / (s @ s))
    assert result.error == pytest.approx(np.linalg.norm(s[4:]) / np.linalg.norm(s))
    assert np.allclose(result.transform(kind(X)), result.scores, atol=1e-5)
    best = (U[:, :4] * s[:4]) @ Vh[:4] * scales + mean
    assert np.allclose(result.inverse_transform(result.scores), best, atol=1e-5)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(400, 100), (100, 400), (120, 120), (2000, 30)])
@pytest.mark.parametrize("factors", [0, 1, 4])
def test_only_planted_factors_are_significant(shape, factors, scale):
    for seed in range(5):
        result = colsel.pca(factor_model(shape, factors, seed) + 7, scale=scale)
        assert result.significant == len(result.components) == factors and result.all_counted
        assert result.noise_variance == pytest.approx(1 if scale else 9, rel=0.05)
        assert result.edge == pytest.approx(edges(1 if scale else 9, *shape)[1], rel=0.05)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.01, 0.002])
def test_sparse_noise_is_noise(share, scale):
    X = sparse.random_array((2000, 200), density=share, rng=1)
    assert colsel.pca(X, scale=scale).significant == 0
    assert colsel.pca(X.toarray(), scale=scale).significant == 0
    group = np.outer(np.arange(2000) < 300, np.arange(200) < 30)
    assert colsel.pca(X + sparse.csr_array(group), scale=scale).significant == 1


@pytest.mark.parametrize("shape", [(400, 100), (100, 400), (2000, 30), (300, 250)])
@pytest.mark.parametrize("freedom", [2.5, 3, 4])
def test_heavy_tailed_noise_is_noise(shape, freedom):
    for seed in range(5):
        X = np.random.default_rng(seed).standard_t(freedom, shape)
        result = colsel.pca(X)
        assert result.significant == len(result.components) == 0 and result.error == 1
        X += 3 * factor_model(shape, 2, seed)
        result = colsel.pca(X)
        assert result.significant == colsel.pca(X, 1).significant == len(result.components) == 2
        rest = X - result.inverse_transform(result.scores)
        assert result.error == pytest.approx(np.linalg.norm(rest) / np.linalg.norm(X - X.mean(0)))


def test_a_weak_factor_counts_and_one_wild_entry_does_not():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 1100)) + np.outer(rng.normal(size=1200), np.full(1100, 0.06))
    X[5, 7] = 50
    assert colsel.pca(X).significant == colsel.pca(X, 4).significant == 1


def test_the_count_does_not_depend_on_k_or_admits_it():
    assert colsel.pca(factor_model((300, 50), 5), 2).significant == 5
    large = factor_model((1100, 1050), 20)
    short, whole = colsel.pca(large, 3), colsel.pca(large)
    assert (short.significant, short.all_counted) == (3, False) and "at least 3" in repr(short)
    assert (whole.significant, whole.all_counted) == (20, True)
    assert whole.noise_variance == pytest.approx(9, rel=0.02)


def test_data_without_noise_and_factors_of_very_different_size():
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(200, 2)), rng.normal(size=(2, 60))
    assert colsel.pca(left @ right).significant == 2
    assert colsel.pca(left * [1e9, 1] @ right + rng.normal(size=(200, 60))).significant == 2
    assert colsel.pca(np.full((9, 4), 0.1), scale=True).significant == 0


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array])
def test_shifts_units_and_constant_columns_change_nothing(kind, scale):
    X = factor_model((150, 20), 2)
    plain = colsel.pca(X, 3, scale=scale)
    for other in (X + 1e8, X * 1e200, X * 1e-200, np.hstack([X, np.full((150, 9), 0.1)])):
        result = colsel.pca(kind(other), 3, scale=scale)
        assert np.allclose(result.components[:, :20], plain.components, atol=1e-6)
        assert result.error == pytest.approx(plain.error) and result.significant == 2
    single = colsel.pca(kind(X.astype(np.float32)), 3, scale=scale)
    assert single.scores.dtype == np.float32 and single.error == pytest.approx(plain.error, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, float, complex])
@pytest.mark.parametrize("decay", [0.8, 0.03])
def test_tall_data_with_a_mean_is_not_copied(dtype, decay):
    X = factor_model((60_000, 40), 0) * decay ** np.arange(40) @ factor_model((40, 40), 0, 1) + 900
    X = (X + 1j * X[::-1] if dtype is complex else X).astype(dtype)
    Z = X - X.mean(axis=0, dtype=np.result_type(dtype, float))
    s = np.sqrt(abs(np.linalg.eigvalsh(Z.conj().T @ Z)[::-1]))
    tracemalloc.start()
    result = colsel.pca(X, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes or decay < 0.1
    assert np.allclose(result.explained_variance, s[:3] ** 2 / 59_999, rtol=1e-4)
    assert np.allclose(result.scores, Z @ result.components.conj().T, atol=1e-3)
    rest = Z - result.scores @ result.components
    assert result.error == pytest.approx(np.linalg.norm(rest) / np.linalg.norm(Z), rel=0.01)


def test_sparse_data_stays_sparse():
    X = sparse.random_array((20_000, 5_000), density=4e-4, rng=0)
    tracemalloc.start()
    result = colsel.pca(X, 3, scale=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20 and abs(result.scores.mean(axis=0)).max() < 1e-12


def test_bad_input():
    table = pd.DataFrame(factor_model((20, 3), 1), columns=list("abc"))
    with pytest.raises(InputError, match=r"lacks 1 of the columns .* 'c'"):
        colsel.pca(table, 1).transform(table.rename(columns={"c": "d"}))
    with pytest.raises(InputError, match="repeated"):
        colsel.pca(table, 1).transform(table[list("abca")])
    with pytest.raises(InputError, match=r"pass tol=0\.2"):
        colsel.pca(table, 0.96)
    for call in (colsel.pca, colsel.pca(table, 1).transform):
        with pytest.raises(InputError, match=r"X\[4, 1\] is inf"):
            call(table.mask(table == table.iloc[4, 1], np.inf))
    with pytest.raises(InputError, match="one sample"):
        colsel.pca(table[:1])
    with pytest.raises(InputError, match="more than the 3"):
        colsel.pca(table, 4)


@pytest.mark.parametrize("shape", [(400, 100), (100, 400)])
def test_the_law_is_a_density_that_the_plot_shows(shape):
    low, high = edges(2, *shape)
    x, density = density_curve(np.array([2.0]), *shape)
    share = min(shape[1] / shape[0], 1)
    law = np.sqrt(((high - x) * (x - low)).clip(min=0)) / (4 * np.pi * share * x)
    assert density == pytest.approx(law, abs=1e-6)
    result = colsel.pca(factor_model(shape, 2))
    x, density = result.plot().axes[1].lines[0].get_data()
    assert x[density > 0].max() == pytest.approx(result.edge, rel=0.01)


@pytest.mark.parametrize("shape", [(1200, 300), (300, 1200)])
def test_the_plotted_law_is_that_of_unequal_noise(shape):
    deviations = np.geomspace(1, 3, shape[1])
    result = colsel.pca(np.random.default_rng(0).normal(size=shape) * deviations, 299)
    x, density = result.plot().axes[1].lines[0].get_data()
    below = np.cumsum(np.diff(x) * (density[1:] + density[:-1]) / 2)
    found = np.searchsorted(np.sort(result.spectrum), x[1:]) / min(shape)
    assert below == pytest.approx(found, abs=0.02)
    assert x[density > 0].max() == pytest.approx(result.edge, rel=0.01)


NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
    "counts": lambda rng, shape: 2.0 * rng.poisson(np.geomspace(0.003, 0.3, shape[1]), shape),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("spread", [3, 1000])
@pytest.mark.parametrize("shape", [(1000, 64), (60, 400), (150, 150), (3000, 6)])
def test_shuffled_columns_of_unequal_variance_are_noise(shape, spread, noise):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = NOISES[noise](rng, shape)
        X *= (1 + rng.random((shape[0], 1))) * spread ** rng.random(shape[1])
        X = rng.permuted(X, axis=0)
        for scale in False, True:
            assert colsel.pca(X, scale=scale).significant == 0
        assert colsel.pca(sparse.csr_array(X), 3).significant == 0


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("shape", [(1000, 64), (60, 400), (200, 200), (1100, 1050)])
def test_factors_are_found_in_noise_of_unequal_variance(shape, noise):
    rng = np.random.default_rng(0)
    X = NOISES[noise](rng, shape) * 3 ** rng.random(shape[1])
    assert colsel.pca(X).significant == 0
    X += rng.normal(size=(shape[0], 3)) * [30, 3, 1.2] @ rng.normal(size=(3, shape[1]))
    assert colsel.pca(X).significant == colsel.pca(X, 5).significant == 3


def test_a_feature_in_large_units_neither_makes_nor_hides_a_factor():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 20))
    X[:, 0] *= 1e3
    assert colsel.pca(X).significant == 0
    X[:, 1:] += rng.normal(size=(500, 1))
    assert colsel.pca(X).significant == 2  # the first component is that one feature


def test_the_edge_of_unequal_noise_is_where_its_variances_end():
    rng = np.random.default_rng(0)
    deviations = np.repeat([1.0, 2.0], 150)
    X = rng.normal(size=(1000, 300)) * deviations
    result = colsel.pca(X, 1)
    assert result.edge == pytest.approx(result.explained_variance[0], rel=0.04)
    assert result.noise_variance == pytest.approx(2.5, rel=0.01)
    noise = Noise(1000, 300, 0.0)
    edge, limit = unequal_limits(np.ones(300), noise)
    assert edge / 1000 == pytest.approx(edges(1, 1000, 300)[1])
    assert limit == pytest.approx(equal_limit(noise))


def test_times_are_left_out_and_columns_are_matched_by_label():
    table = pd.DataFrame(factor_model((50, 3), 1), columns=list("abc"))
    timed = table.assign(time=10.0 * np.arange(50))[["a", "time", "b", "c"]]
    with pytest.warns(UserWarning, match="'time' holds times"):
        result = colsel.pca(timed, 2)
    assert list(result.labels) == list("abc")
    assert np.allclose(result.scores, colsel.pca(table.to_numpy(), 2).scores)
    assert np.allclose(result.transform(timed[["c", "b", "time", "a"]]), result.scores)
