"""Small inputs and routes that many tests share."""

import gzip
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

import colsel
from colsel.cli import main
from colsel.markov import Chain
from tests.routes import nystrom_by

ROUTES = {
    "its own": colsel.nystrom,
    "look-ahead": partial(nystrom_by, {"engine": "look-ahead"}),
    "forecast": partial(nystrom_by, {"engine": "look-ahead", "forecast": True}),
}


@pytest.fixture(params=ROUTES)
def route(request):
    """`nystrom`, by each route that exact scores take on larger matrices."""
    return ROUTES[request.param]


@pytest.fixture
def write(tmp_path):
    """`write(name, text)` makes a file, gzipped if its name says so."""

    def make(name, text):
        path, data = tmp_path / name, text if isinstance(text, bytes) else text.encode()
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return make


@pytest.fixture
def run():
    """`run(*arguments)` runs the command."""
    return lambda *arguments: CliRunner().invoke(main, [str(item) for item in arguments])


@pytest.fixture(scope="session")
def rates():
    """Reversible rates among twelve states, in three clusters of four."""
    rng = np.random.default_rng(0)
    cluster = np.arange(12) // 4
    flux = rng.uniform(0.5, 1, (12, 12)) * np.where(cluster[:, None] == cluster, 1, 1e-3)
    matrix = (flux + flux.T) / rng.uniform(10, 20, (12, 1))
    np.fill_diagonal(matrix, 0)
    return matrix - np.diag(matrix.sum(axis=1))


@pytest.fixture(scope="session")
def chain(rates):
    return Chain.from_rates(rates, labels=[f"s{i}" for i in range(12)])


@pytest.fixture(scope="session")
def walk(rates):
    """A trajectory of the chain with transition matrix I + rates."""
    steps = np.cumsum(np.eye(12) + rates, axis=1)
    states = [0]
    for draw in np.random.default_rng(1).random(60_000):
        states.append(min(int(steps[states[-1]].searchsorted(draw)), 11))
    return np.array(states)
