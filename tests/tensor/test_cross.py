import numpy as np
import pytest
import teneva

from colsel import Estimate, InputError, SizeError
from colsel.tensor import tt_cross

GRID = np.linspace(0, 1, 16)


def inverse(indices):
    return 1 / (1 + GRID[indices].sum(axis=1))


def sampled_error(train, f):
    entries = np.random.default_rng(99).integers(train.shape, size=(5000, len(train.shape)))
    return np.linalg.norm(train.evaluate(entries) - f(entries)) / np.linalg.norm(f(entries))


def lookup(array):
    return lambda indices: array[tuple(indices.T)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "ranks"),
    [((5, 7, 3, 6, 9), (1, 3, 5, 4, 2, 1)), ((9, 1, 8), (1, 4, 4, 1)), ((40, 50), (1, 30, 1))],
)
def test_a_train_is_recovered_at_its_own_ranks(shape, ranks, seed):
    dense = teneva.full(teneva.rand(shape, list(ranks), seed=seed))
    train = tt_cross(lookup(dense), shape, tol=1e-10, max_rank=35, rng=seed)
    assert train.ranks == ranks and train.converged
    np.testing.assert_allclose(train.to_dense(), dense, atol=1e-10 * abs(dense).max())


@pytest.mark.parametrize(("order", "tol"), [(1, 1e-8), (6, 1e-3), (10, 1e-12), (20, 1e-8)])
def test_the_tolerance_is_met_with_no_entry_asked_twice(order, tol):
    asked = []
    train = tt_cross(lambda i: inverse(asked.append(i) or i), [16] * order, tol=tol, rng=0)
    assert train.converged and sampled_error(train, inverse) <= tol
    assert len({row.tobytes() for row in np.concatenate(asked)}) == train.queries
    assert sum(map(len, asked)) == train.queries


@pytest.mark.parametrize(
    "f",
    [
        lambda i: 1 / (1 + GRID[i[:, 0]] + GRID[i[:, -1]]),
        lambda i: i.max(axis=1),
        lambda i: (i[:, 0] == i[:, -1]) + 0.5,
        lambda i: i.sum(axis=1) % 5 == 0,
        lambda i: np.exp(1j * GRID[i].sum(axis=1)) * inverse(i),
    ],
    ids=["distant modes", "maximum", "equality", "indicator", "complex"],
)
def test_awkward_functions(f):
    train = tt_cross(f, [16] * 6, tol=1e-9, rng=1)
    assert train.converged and sampled_error(train, f) < 2e-9


def test_values_that_turn_complex_late_keep_their_imaginary_part():
    def f(indices):
        return np.emath.sqrt(np.where(indices[:, 0] == 399, -1.0, 1.0)) * (1 + indices[:, 1])

    assert tt_cross(f, (400, 30), rng=0).evaluate([399, 4]) == pytest.approx(5j)


def test_binary_modes_past_64_bits():
    def f(bits):
        return np.cos(40 * bits @ 0.5 ** np.arange(1, 71))

    train = tt_cross(f, [2] * 70, tol=1e-10, rng=0)
    assert train.converged and max(train.ranks) == 2 and sampled_error(train, f) < 1e-10


@pytest.mark.parametrize("background", [0, 1])
def test_a_seed_pivot_finds_a_spike(background):
    spike = [3, 14, 1, 5, 9, 2]

    def f(indices):
        return background * inverse(indices) + 50.0 * (indices == spike).all(axis=1)

    train = tt_cross(f, [16] * 6, pivots=[spike], rng=0)
    assert train.converged and train.evaluate(spike) == pytest.approx(f(np.array([spike]))[0])
    smooth = background * tt_cross(inverse, [16] * 6, tol=1e-12, rng=0).sum()
    assert train.sum() == pytest.approx(smooth + 50, rel=1e-7)


def test_seeing_only_zeros_is_not_called_convergence():
    train = tt_cross(lambda i: (i == range(8)).all(axis=1), [16] * 8, rng=0)
    assert not train.converged and "pivots" in train.stop_reason and train.sum() == 0
    assert tt_cross(lambda i: np.zeros(len(i)), (3, 4), rng=0).converged


@pytest.mark.parametrize("width", [1, 0.01])
def test_the_error_estimate_is_honest_when_the_rank_is_capped(width):
    def f(indices):
        return (width + ((GRID[indices] - 0.4) ** 2).sum(axis=1)) ** -3

    train = tt_cross(f, [16] * 4, max_rank=2, held_out=4000, rng=0)
    dense = f(np.indices(train.shape).reshape(4, -1).T).reshape(train.shape)
    error = np.linalg.norm(dense - train.to_dense()) / np.linalg.norm(dense)
    assert isinstance(train.error, Estimate) and train.error == pytest.approx(error, rel=0.35)
    assert train.stop_reason == "reached max_rank" and not train.converged
    assert max(train.ranks) == 2


@pytest.mark.parametrize("budget", [700, 2000, 6000])
def test_the_budget_holds(budget):
    train = tt_cross(inverse, [16] * 10, tol=1e-12, max_queries=budget, rng=0)
    assert train.queries <= budget and train.stop_reason == "reached max_queries"
    assert 0.3 < train.error / sampled_error(train, inverse) < 3


@pytest.mark.parametrize("budget", [200, 789, 4000, 12_095, 12_096])
def test_a_budget_under_the_size_of_a_small_tensor(budget):
    train = tt_cross(inverse, [12, 2, 2, 7, 12, 3], tol=1e-2, max_queries=budget, rng=0)
    assert train.queries <= budget and (train.feature_share == 0) == (budget == 12_096)
    assert train.error == pytest.approx(sampled_error(train, inverse), rel=0.6)


def test_noise_is_reported_as_such():
    noise = np.random.default_rng(0)
    train = tt_cross(lambda i: noise.normal(size=len(i)), [8] * 8, max_queries=30_000, rng=0)
    assert not train.converged and train.error > 0.9


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_does_not_matter(scale):
    train = tt_cross(lambda i: scale * inverse(i), [16] * 5, rng=0)
    assert train.converged and train.evaluate([0] * 5) == pytest.approx(scale, rel=1e-5, abs=0)


def test_float32_stays_float32_and_admits_its_floor():
    train = tt_cross(lambda i: inverse(i).astype(np.float32), [16] * 5, tol=1e-12, rng=0)
    assert train.cores[0].dtype == np.float32 and not train.converged and train.error < 1e-5


def test_sums_and_exports():
    train = tt_cross(inverse, (5, 6, 7), rng=0)
    dense, weights = train.to_dense(), [np.arange(n) / 3 for n in train.shape]
    assert train.sum() == pytest.approx(dense.sum())
    assert train.sum(weights) == pytest.approx(np.einsum("ijk,i,j,k", dense, *weights))
    np.testing.assert_allclose(teneva.full(train.cores), dense)
    np.testing.assert_allclose(train.to_tensorly().to_tensor(), dense)
    with pytest.raises(InputError, match="outside the shape"):
        train.evaluate([[0, 0, -1]])
    with pytest.raises(SizeError):
        tt_cross(lambda i: np.ones(len(i)), [16] * 20, rng=0).to_dense()


@pytest.mark.parametrize(
    ("f", "shape", "options", "message"),
    [
        (np.ones(3), (3,), {}, "must be a function"),
        (inverse, (), {}, "size of each mode"),
        (inverse, (4, 0), {}, r"shape\[1\]"),
        (inverse, (4, 4), {"tol": -1}, "tol"),
        (inverse, (4, 4), {"pivots": [[0, 4]]}, "outside the shape"),
        (inverse, [16] * 9, {"max_queries": 50}, "too few"),
        (lambda i: 1.0, (4, 4), {}, "one value for each row"),
        (lambda i: np.where(i[:, 0] == 2, np.nan, 1), (4, 4), {}, r"nan at \(2, "),
    ],
)
def test_bad_input(f, shape, options, message):
    with pytest.raises(InputError, match=message):
        tt_cross(f, shape, **options)


def test_the_corners_of_a_large_grid_are_as_good_as_its_bulk():
    rng = np.random.default_rng(0)
    skewed = (15.99 * rng.random((2000, 30)) ** np.geomspace(0.01, 100, 2000)[:, None]).astype(int)
    train = tt_cross(inverse, [16] * 30, rng=0)
    assert train.converged
    np.testing.assert_allclose(train.evaluate(skewed), inverse(skewed), atol=1e-6, rtol=0)


def test_a_capped_rank_is_spent_on_the_bulk():
    train = tt_cross(inverse, [16] * 40, max_rank=3, rng=0)
    assert not train.converged and sampled_error(train, inverse) < 1e-3


def peak(x, seed, sharpness):
    return np.exp(-sharpness * ((x - np.random.default_rng(seed).random(x.shape[1])) ** 2).sum(1))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: peak(x, 0, 400) + peak(x, 1, 400),
        lambda x: sum(peak(x, seed, 100) for seed in range(4)),
        lambda x: 1 + 10 * peak(x, 2, 60),
        lambda x: x.min(axis=1),
        lambda x: np.maximum(x.mean(axis=1) - 0.8, 0),
        lambda x: np.log(1e-3 + x.sum(axis=1)),
        lambda x: np.exp(-30 * (np.diff(x) ** 2).sum(axis=1)),
    ],
    ids=["two peaks", "mixture", "peak on a plain", "minimum", "option", "logarithm", "correlated"],
)
def test_rare_regions_are_found_before_convergence_is_claimed(f):
    shape = [6] * 7
    dense = f(np.indices(shape).reshape(7, -1).T / 5).reshape(shape)
    for seed in range(3):
        train = tt_cross(lookup(dense), shape, tol=1e-6, rng=seed)
        assert train.converged
        assert np.linalg.norm(train.to_dense() - dense) <= 2e-6 * np.linalg.norm(dense)


def chain_density(n, order):
    """The density of an autoregressive process on a grid, and its exact cores."""
    x = 5 * np.polynomial.legendre.leggauss(n)[0]
    first = np.exp(-(x**2) / 2)
    step = np.exp(-((x - 0.7 * x[:, None]) ** 2) / 1.02)
    cores = [np.diag(first)[None], *[step[:, :, None] * np.eye(n)] * (order - 2), step[:, :, None]]
    return lambda i: first[i[:, 0]] * step[i[:, :-1], i[:, 1:]].prod(axis=1), cores


def train_distance(exact, cores):
    def norm(train):
        carry = np.ones((1, 1))
        for core in train:
            joined = np.tensordot(carry, core, 1)
            carry = np.linalg.qr(joined.reshape(-1, core.shape[2]), mode="r")
        return abs(carry[0, 0])

    return norm(teneva.sub(exact, cores)) / norm(exact)


def test_a_density_whose_mass_no_uniform_entry_meets():
    f, exact = chain_density(24, 20)
    train = tt_cross(f, [24] * 20, tol=1e-4, rng=0)
    error = train_distance(exact, train.cores)
    assert train.converged and error <= 1e-4
    assert abs(train.error - error) < 3 * train.error.standard_error


@pytest.mark.parametrize("options", [{"tol": 1e-2}, {"max_rank": 6}], ids=str)
def test_standard_errors_cover(options):
    f, exact = chain_density(14, 8)
    scores = []
    for seed in range(8):
        train = tt_cross(f, [14] * 8, rng=seed, **options)
        error = train_distance(exact, train.cores)
        assert not train.converged or error <= options["tol"]
        scores.append((train.error - error) / (train.error.standard_error + 1e-14))
    assert np.abs(scores).max() < 3.5 and np.mean(np.square(scores)) < 2.5


@pytest.mark.parametrize("seed", range(8))
def test_a_box_with_no_tails_is_found(seed):
    corner = np.random.default_rng(seed).integers(10, size=6)
    train = tt_cross(
        lambda i: 1 + 30.0 * ((i >= corner) & (i < corner + 3)).all(axis=1), [12] * 6, rng=seed
    )
    assert train.converged and train.sum() == pytest.approx(12**6 + 30 * 3**6, rel=1e-10)
    assert 0 < train.feature_share < 1e-4 and "may miss" in repr(train)


@pytest.mark.parametrize(("order", "tol"), [(5, 1e-3), (14, 1e-11)])
def test_the_check_takes_as_many_fresh_entries_as_the_fit_and_at_least_50000(order, tol):
    checked = tt_cross(inverse, [16] * order, tol=tol, rng=0)
    fitted = tt_cross(inverse, [16] * order, tol=tol, held_out=1, rng=0)
    assert checked.queries - fitted.queries >= 49_000
    assert checked.queries >= 1.7 * fitted.queries  # those include the search for the worst entry
    assert checked.feature_share < 1e-4 < fitted.feature_share


def test_a_capped_rank_is_not_judged_by_uniform_entries_alone():
    dense = 1 / (1 + np.indices((500, 500)).sum(axis=0))
    for seed in range(4):
        train = tt_cross(lookup(dense), dense.shape, max_rank=8, held_out=2000, rng=seed)
        assert np.linalg.norm(train.to_dense() - dense) < 0.02 * np.linalg.norm(dense)


def test_a_small_tensor_is_tested_whole():
    dense = np.random.default_rng(0).normal(size=(12, 13, 14))
    train = tt_cross(lookup(dense), dense.shape, max_rank=3, rng=0)
    assert not isinstance(train.error, Estimate) and not train.converged
    assert train.feature_share == 0
    assert train.error == pytest.approx(
        np.linalg.norm(train.to_dense() - dense) / np.linalg.norm(dense)
    )
