import pytest

from colsel.selection import exact


@pytest.fixture(params=["whole", "look-ahead", "forecast"])
def route(request, monkeypatch):
    """Send small matrices down each route that exact scores take for larger ones."""
    if request.param != "whole":
        monkeypatch.setattr(exact, "_IN_CACHE", 0)
    if request.param == "forecast":
        monkeypatch.setattr(exact, "_WORTH_A_FORECAST", 0)
