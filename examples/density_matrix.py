"""The reduced density matrix of a Heisenberg chain, and a small DMRG built on the SVD.

Written as a matrix ψ[left half, right half], a state has the reduced density matrix ψψᵀ, whose
eigenvalues are the squared singular values of ψ. They fall so fast that a block of spins needs
only a few states. `python examples/density_matrix.py [FOLDER]` writes the picture into FOLDER.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

import colsel

SITES, KEPT = 14, (4, 8, 16, 32)
SPIN, RAISE = np.diag([0.5, -0.5]), np.array([[0.0, 1.0], [0.0, 0.0]])


def bond(spin, up, kron=np.kron):
    """S·S between a site with these two operators and one more site."""
    return kron(spin, SPIN) + (kron(up, RAISE.T) + kron(up.T, RAISE)) / 2


def ground_state(H):
    """The lowest energy of an operator on two equal halves, and its state as a square matrix."""
    start = np.random.default_rng(0).standard_normal(H.shape[0])
    energies, states = eigsh(H, 1, which="SA", v0=start)
    return energies[0], states.reshape(round(H.shape[0] ** 0.5), -1)


def exact():
    """Diagonalize the open chain on all 2^SITES states."""
    pair, eye = sparse.csr_array(bond(SPIN, RAISE)), sparse.eye_array
    terms = (
        sparse.kron(sparse.kron(eye(2**i), pair), eye(2 ** (SITES - i - 2)))
        for i in range(SITES - 1)
    )
    return ground_state(sum(terms).tocsr())


def join(H, spin, up):
    """The Hamiltonian of a block and its mirror image, which meet at their last sites."""

    def apply(vector):
        psi = vector.reshape(H.shape)
        return H @ psi + psi @ H + spin @ psi @ spin + (up @ psi @ up + up.T @ psi @ up.T) / 2

    return LinearOperator((H.size, H.size), apply, dtype=float)


def dmrg(kept):
    """Grow a block site by site, and keep the leading states of its reduced density matrix."""
    H, spin, up = np.zeros((2, 2)), SPIN, RAISE
    for _ in range(SITES // 2 - 1):
        block = np.eye(len(H))
        H = np.kron(H, np.eye(2)) + bond(spin, up)
        spin, up = np.kron(block, SPIN), np.kron(block, RAISE)
        energy, psi = ground_state(join(H, spin, up))
        U = colsel.svd(psi, min(kept, len(H)), accuracy=1e-10).U
        H, spin, up = (U.T @ operator @ U for operator in (H, spin, up))
    return energy


def main(folder=None):
    """Check the density matrix and the DMRG energies against exact diagonalization."""
    energy, psi = exact()
    weights = colsel.svd(psi, 32, accuracy=1e-10).s ** 2
    print(f"16 of {len(psi)} states miss {1 - weights[:16].sum():.1e} of the density matrix")
    assert np.allclose(weights, np.linalg.eigvalsh(psi @ psi.T)[::-1][:32], rtol=0, atol=1e-12)
    assert weights[:16].sum() > 1 - 1e-5

    errors = np.array([dmrg(kept) - energy for kept in KEPT])
    print(f"exact energy {energy:.8f}; DMRG with {KEPT} states is above it by {errors}")
    assert (np.diff(errors) < 0).all() and -1e-12 < errors[-1] < 1e-6

    if folder:
        from colsel.plots.figures import new_figure, save_figure

        figure, (left, right) = new_figure(1, 2)
        colsel.plots.plot_singular_values(weights, label="weight in the density matrix", ax=left)
        right.semilogy(KEPT, errors, "o-")
        right.set(xlabel="states kept", ylabel="DMRG energy − exact energy", xticks=KEPT)
        save_figure(figure, Path(folder) / "density_matrix.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
