"""What a released colsel saved or pickled opens whole, and gives the answers it gave then."""

import copy
import dataclasses
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import colsel
from tests.saved.questions import ask

FILES = sorted(p for p in Path(__file__).parent.glob("version_*/*") if p.name != "answers.npz")
ESTIMATORS = [path for path in FILES if path.stem.partition("_")[0] in colsel.estimators.__all__]
FIXED_MODULES = {"colsel._base.pickles", "colsel._base.estimate"}


def opened(path):
    if path.suffix == ".npz":
        return colsel.io.load(path)
    return pickle.loads(path.read_bytes())


def assert_answers(value, path):
    with np.load(path.with_name("answers.npz")) as answers:
        expected = {key: answers[key] for key in answers if key.startswith(f"{path.name}: ")}
    assert expected
    for key, answer in expected.items():
        found = ask(value, key.partition(": ")[2])
        if answer.dtype.kind in "fc":
            np.testing.assert_allclose(found, answer, rtol=1e-8, atol=1e-10, err_msg=key)
        else:
            np.testing.assert_array_equal(found, answer, err_msg=key)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_gives_the_same_answers(path):
    value = opened(path)
    assert type(value).__name__ == path.stem.partition("_")[0]
    assert type(value).__name__ in repr(value)
    assert_answers(value, path)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_can_be_saved_again(path, tmp_path):
    again = tmp_path / path.name
    if path.suffix == ".npz":
        colsel.io.save(opened(path), again)
    else:
        again.write_bytes(pickle.dumps(opened(path)))
    assert_answers(opened(again), path)


@pytest.mark.parametrize("path", ESTIMATORS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_estimator_has_every_parameter_of_today(path):
    model = opened(path)
    assert clone(model).get_params().keys() >= type(model)().get_params().keys()


def modules_named(model):
    """The modules of colsel that the pickle of `model` imports."""
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    again = Watcher(io.BytesIO(pickle.dumps(model))).load()
    assert type(again) is type(model)
    return {module for module in modules if module.startswith("colsel")}


@pytest.mark.parametrize("path", ESTIMATORS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_migrated_estimator_pickles_without_the_layout(path):
    assert modules_named(opened(path)) <= FIXED_MODULES


@pytest.mark.parametrize("name", colsel.estimators.__all__)
def test_a_new_estimator_pickles_without_the_layout(name):
    X = np.random.default_rng(0).normal(size=(200, 12))
    model = getattr(colsel.estimators, name)().fit(X, (X[:, 0] > 0).astype(int))
    assert modules_named(model) <= FIXED_MODULES


class Renamed(colsel.estimators.Nystroem):
    pass


def test_a_subclass_keeps_its_type():
    assert type(copy.deepcopy(Renamed())) is Renamed


def test_the_first_release_is_covered():
    covered = {type(opened(path)) for path in FILES}
    assert sum(dataclasses.is_dataclass(kind) for kind in covered) >= 25
    assert sum(hasattr(kind, "fit") for kind in covered) >= 8
