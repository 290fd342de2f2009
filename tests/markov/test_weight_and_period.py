"""Components are judged by population, and periodic walks reach long times."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from colsel import gallery
from colsel.markov import Chain


def test_the_largest_component_has_most_population():
    kept = Chain.from_energies([0, 0, 3, 3, 3], [(0, 1), (2, 3), (3, 4)]).largest_component()
    assert kept.labels.tolist() == [0, 1] and "6.95% of the population" in repr(kept)
    assert kept.dropped_weight == pytest.approx(3 / (3 + 2 * np.exp(3)))


def test_the_default_window_connects_the_weight():
    RNA = pytest.importorskip("RNA")
    sequence = "UCCACGGCUGUUAGUGGAUAACGGC"
    assert gallery.folding_chain(sequence, 10).dropped_weight > 0.3
    chain = gallery.folding_chain(sequence)
    assert chain.labels[0] == RNA.fold(sequence)[0] and chain.dropped_weight <= 0.01


@pytest.mark.parametrize("n", [1700, 1701], ids=["periodic", "nearly periodic"])
def test_a_walk_on_a_ring_that_never_stays(n):
    forward = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n)
    chain = Chain.from_transition_matrix((forward + forward.T) / 2)
    steps = np.array([5000, 300_001, 10**8, 10**8 + 1])
    expected = np.fft.ifft(np.cos(2 * np.pi * np.arange(n) / n) ** steps[:, None]).real
    assert_allclose(abs(chain.propagate(0, steps) - expected).sum(axis=1), 0, atol=1e-6)
