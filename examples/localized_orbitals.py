"""Localized orbitals (SCDM) and density fitting (ISDF) for a chain of atoms on a grid.

SCDM: a few columns of the density matrix P = ΨΨᵀ span the occupied states, and they are local.
ISDF: all the products ψ_i ψ_j follow from their values at a few grid points. Their Gram matrix is
P∘P, a polynomial kernel of the rows of Ψ, so the products are never formed to pick the points.
`python examples/localized_orbitals.py [FOLDER]` writes the picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.linalg import eigh_tridiagonal, polar

import colsel

ATOMS = 24
GRID, SPACING = np.linspace(-1, ATOMS, 750, retstep=True)


def occupied_states():
    """The lowest state for each atom of −½ d²/dx² plus Gaussian wells, as columns."""
    potential = -25 * np.exp(-((GRID[:, None] - np.arange(ATOMS)) ** 2) / 0.06).sum(axis=1)
    beside = np.full(len(GRID) - 1, -0.5 / SPACING**2)
    bands = potential + 1 / SPACING**2, beside
    return eigh_tridiagonal(*bands, select="i", select_range=(0, ATOMS - 1))[1]


def spreads(orbitals):
    """The standard deviation of the position in each orbital."""
    return np.sqrt(GRID**2 @ orbitals**2 - (GRID @ orbitals**2) ** 2)


def exchange_energy(states):
    """−½ Σ (ij|ij) for a softened Coulomb interaction, and that interaction."""
    coulomb = 1 / np.hypot(GRID[:, None] - GRID, 0.3)
    return -((states @ states.T) ** 2 * coulomb).sum() / 2, coulomb


def main(folder=None):
    """Check that the orbitals are local and span the same space, and that the fit is accurate."""
    states = occupied_states()
    centres = colsel.cx(states, ATOMS, axis=0, method="diagonal").indices
    orbitals = states @ polar(states[centres].T)[0]
    print(f"mean spread: {spreads(states).mean():.2f} before, {spreads(orbitals).mean():.2f} after")
    assert np.allclose(orbitals @ orbitals.T, states @ states.T)
    assert sorted(GRID[centres].round()) == list(range(ATOMS)) and spreads(orbitals).max() < 0.3

    gram = colsel.Kernel(states, "poly", degree=2, gamma=1, coef0=0)
    fit = colsel.nystrom(gram, tol=1e-8, rng=0)
    points = fit.indices
    vectors = np.linalg.solve(fit.factor[points].T, fit.factor.T).T  # interpolate from the points
    exact, coulomb = exchange_energy(states)
    fitted = -((states[points] @ states[points].T) ** 2 * (vectors.T @ coulomb @ vectors)).sum() / 2
    pairs = ATOMS * (ATOMS + 1) // 2
    print(f"{len(points)} points fit {pairs} products; exchange {fitted:.8f}, exactly {exact:.8f}")
    assert len(points) <= 4 * ATOMS and abs(fitted / exact - 1) < 1e-4

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (top, middle, bottom) = new_figure(3, 1, size=(8, 2.4))
        top.plot(GRID, states[:, [0, 5, 17]], linewidth=1)
        top.set_ylabel("three eigenstates")
        middle.plot(GRID, orbitals, linewidth=1)
        middle.set(xlabel="position", ylabel="SCDM orbitals")
        colsel.plots.plot_errors(np.sqrt(fit.errors), label="ISDF error", ax=bottom)
        save_figure(figure, Path(folder) / "localized_orbitals.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
