"""Which correlations between stocks are real? Compare their spectrum with a random matrix's.

For T days of N unrelated stocks, the correlation matrix has its eigenvalues within
(1 ± √(N/T))². The returns are simulated, with a market, sectors and heavy-tailed noise.
`python examples/stock_correlations.py [FOLDER]` writes the picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np

import colsel

STOCKS, SECTORS, DAYS = 300, 6, 750


def simulate(days, rng):
    """Daily returns, days × stocks. Stock i is in sector i % SECTORS."""
    market = rng.standard_normal((days, 1)) * 0.5
    sectors = 0.45 * rng.standard_normal((days, SECTORS))[:, np.arange(STOCKS) % SECTORS]
    return 0.01 * (market + sectors + 0.7 * rng.standard_t(8, (days, STOCKS)))


def risk(correlation, spread, future):
    """The future volatility of the portfolio that `correlation` says is safest."""
    weights = np.linalg.solve(correlation, 1 / spread) / spread
    return (future @ weights / weights.sum()).std()


def main(folder=None):
    """Find the market and the sectors, and check that the rest is noise."""
    rng = np.random.default_rng(0)
    returns, future = simulate(DAYS, rng), simulate(10 * DAYS, rng)
    pca = colsel.pca(returns, scale=True)
    shuffled = colsel.pca(rng.permuted(returns, axis=0), 5, scale=True)
    edge = (1 + (STOCKS / DAYS) ** 0.5) ** 2
    print(
        f"{pca.significant} significant components; {shuffled.significant} with the days shuffled"
    )
    print(
        f"largest shuffled eigenvalue {shuffled.spectrum[0]:.2f}; the theory's edge is {edge:.2f}"
    )
    assert (pca.significant, shuffled.significant) == (SECTORS, 0), "the market and five contrasts"
    assert abs(shuffled.spectrum[0] / edge - 1) < 0.05

    cleaned = (pca.components.T * pca.explained_variance) @ pca.components
    np.fill_diagonal(cleaned, 1)
    raw, clean = (risk(C, pca.scale, future) for C in (np.corrcoef(returns.T), cleaned))
    print(f"future risk of the safest portfolio: {raw:.3%} raw, {clean:.3%} without the noise")
    assert clean < 0.9 * raw

    sectors = colsel.cx((returns - pca.mean) / pca.scale, SECTORS).indices % SECTORS
    print("the sectors of six representative stocks:", sectors)
    assert len(set(sectors)) == SECTORS

    if folder:
        figure = colsel.plots.plot_pca_spectrum(pca)
        colsel.plots.save_figure(figure, Path(folder) / "stock_correlations.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
