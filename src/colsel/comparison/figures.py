"""Numbers with standard errors, and what every kind of problem has in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from colsel._base.stopping import errors_from_gains
from colsel._base.types import Floats
from colsel.comparison.methods import Method
from colsel.linalg.sketches import mean_of_probes

NORMS = ("spectral", "frobenius", "trace")

Figures: TypeAlias = NDArray[np.float64]
"""Two rows: values, and their standard errors, which are zero where a value was computed."""
Errors: TypeAlias = dict[str, Figures]
"""The figures of each norm."""


def exact(values: ArrayLike) -> Figures:
    """Computed values, with rounding errors below zero removed."""
    values = np.atleast_1d(np.asarray(values, float))
    return np.stack([values.clip(min=0), np.zeros_like(values)])


def as_figures(value: float) -> Figures:
    """A float, or an `Estimate` with its standard error."""
    return np.array([[value], [getattr(value, "standard_error", 0.0)]])


def squared(figures: Figures) -> Figures:
    """The squares."""
    values, doubts = figures
    return np.stack([values**2, doubts * (2 * values + doubts)])


def mean_of(samples: Floats) -> Figures:
    """The mean of independent probes, which run along the last axis."""
    mean, spread = mean_of_probes(np.atleast_2d(samples))
    return np.stack([mean.clip(min=0), spread])


def root(squares: Figures) -> Figures:
    """The square roots."""
    values = np.sqrt(squares[0].clip(min=0))
    doubts = np.where(squares[1] > 0, np.sqrt(values**2 + squares[1]) - values, 0)
    return np.stack([values, doubts])


def tails(terms: Floats, rest: Figures) -> Figures:
    """Σ terms[k:] + `rest`, for k = 0 … len(terms), summed from the small end."""
    return exact(errors_from_gains(0.0, terms)) + rest


@dataclass(frozen=True)
class Spectrum:
    """The leading part of a scaled matrix's spectrum.

    Attributes:
        best: The errors of its best approximations of rank 0, 1, …, as far as they were asked for.
        values: Its leading eigenvalues or singular values.
        vectors: Their vectors, as columns with one entry for each column of the matrix.
        size: How many values there are in all.
        blur: About how far off, relatively, figures that rest on the vectors may be.
        ritz: Whether estimated values are Ritz values of the matrix itself, and so lower bounds.
    """

    best: Errors
    values: Floats
    vectors: NDArray[Any]
    size: int
    blur: float = 0.0
    ritz: bool = False

    @staticmethod
    def of(
        values: Floats, vectors: NDArray[Any], size: int, count: int, rest: Errors
    ) -> "Spectrum":
        """From computed `values`. `rest` has the "trace" and squared "frobenius" of the others."""
        padded = np.pad(values, (0, max(count + 1 - len(values), 0)))
        best = {
            "spectral": exact(padded),
            "trace": tails(padded, rest["trace"]),
            "frobenius": root(tails(padded**2, rest["frobenius"])),
        }
        best = {norm: figures[:, : count + 1] for norm, figures in best.items()}
        return Spectrum(best, values, vectors, size)


NOTHING: Errors = {"frobenius": exact(0), "trace": exact(0)}


class Problem(Protocol):
    """A matrix or a chain, with the ways to approximate it and to measure the errors."""

    kind: str
    n: int
    """The number of columns or states."""
    least: int
    """The picks that go to infinite eigenvalues: one for each component of a chain."""
    most: int
    scale: float
    eps: float

    def check(self, method: Method) -> None:
        """Refuse a method that does not suit."""

    def prepare(self, method: Method, k: int, rng: np.random.Generator) -> float:
        """Do the work of a run that does not grow with k, and return its seconds."""

    def run(self, method: Method, k: int, rng: np.random.Generator) -> Any:
        """Choose or mix k columns."""

    def finish(self, run: Any, method: Method, ks: Sequence[int]) -> Any:
        """The approximations by the first `ks` columns of a run; one k unless `method.plain`.

        The result has `entries`, the size of what it holds.
        """

    def measure(self, batch: Sequence[Any], norms: Sequence[str]) -> list[Errors]:
        """The errors of these finished runs."""

    def spectrum(self, count: int, norms: Sequence[str]) -> Spectrum:
        """The spectrum as far as the best approximation of rank `count`."""
