from functools import partial

import pytest

import colsel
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
