"""`cx`, `cur` and `nystrom` on tables with named columns, and for a purpose."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import r2_score

import colsel
from tests.cli.test_commands import answer, failure

WINE = load_wine(as_frame=True).data
close = np.testing.assert_allclose


@pytest.fixture
def wine(write):
    return write("wine.csv", WINE.to_csv(index=False))


@pytest.mark.parametrize("command", ["cx", "cur"])
@pytest.mark.parametrize("options", [[], ["--no-standardize"]])
def test_named_columns_are_standardized_and_each_gets_its_r2(run, wine, command, options):
    fit = getattr(colsel, command)(WINE, 4, standardize=not options)
    scores = r2_score(WINE, fit.to_dense(), multioutput="raw_values")
    found = answer(run(command, wine, "-k", 4, *options, "--json"))
    assert found["error"] == pytest.approx(fit.error)
    assert found["explained"] == pytest.approx(dict(zip(WINE, scores, strict=True)))
    summary = run(command, wine, "-k", 4, *options).stdout
    assert ("standardized the columns" in summary) == (not options)
    assert f"lowest {WINE.columns[scores.argmin()]} {scores.min():.3f}" in summary


def test_a_matrix_is_not_standardized(run, write):
    bare = write("bare.csv", WINE.to_csv(index=False, header=False))
    square = write("square.csv", WINE.cov().to_csv())
    for path in (bare, square):
        assert not answer(run("cx", path, "-k", 2, "--json"))["standardized"]
    assert answer(run("cx", bare, "-k", 2, "--standardize", "--json"))["standardized"]


@pytest.mark.parametrize("targets", [["alcohol"], ["hue", "alcohol"]])
def test_the_exported_model_predicts_the_target(run, wine, tmp_path, targets):
    out = tmp_path / "model.csv"
    found = answer(run("cx", wine, "-k", 3, "--target", ",".join(targets), "--json", "-o", out))
    model = pd.read_csv(out)
    design = np.column_stack([WINE[model["label"]], np.ones(len(WINE))])
    best = np.linalg.lstsq(design, WINE[targets])[0]
    close(model.filter(like="coefficient"), best[:-1])
    close(model.filter(like="offset").iloc[0], best[-1])
    close(np.reshape(found["coefficients"], (3, -1)), best[:-1])
    close(found["offset"], best[-1])
    assert found["labels"] == colsel.cx(WINE, 3, target=targets, standardize=True).labels.tolist()
    assert found["shape"] == list(WINE.shape) and list(found["explained"]) == targets


def test_a_target_is_refused_clearly(run, wine):
    assert "price" in failure(run("cx", wine, "-k", 2, "--target", "price"))
    assert "--rows" in failure(run("cx", wine, "-k", 2, "--target", "hue", "--rows"))
    assert "--include" in failure(run("cx", wine, "-k", 2, "--target", "hue", "--include", "hue"))
    assert "neither" in failure(run("nystrom", wine, "-k", 2, "--weights", "mass"))


def test_nystrom_takes_weights_and_noise_out_of_the_points(run, wine):
    options = ["--weights", "proline", "--noise", "hue", "--gamma", 0.01]
    found = answer(run("nystrom", wine, "-k", 5, *options, "--json"))
    K = colsel.Kernel(WINE.drop(columns=["proline", "hue"]).to_numpy(), gamma=0.01)
    expected = colsel.nystrom(K, 5, weights=WINE["proline"], noise=WINE["hue"], rng=0)
    assert found["indices"] == expected.indices.tolist()
    assert found["error"] == pytest.approx(expected.error)


def test_nystrom_matches_a_target_file_by_name_and_spares_it(run, write, tmp_path):
    K = WINE.corr()
    shares = pd.Series(np.arange(1.0, 14), K.index, name="share")
    matrix = write("K.csv", K.to_csv())
    target = write("index.csv", shares[::-1].to_csv())
    out = tmp_path / "fund.csv"
    assert not run("nystrom", matrix, "-k", 3, "--target", target, "-o", out).exit_code
    fund = pd.read_csv(out)
    picks = fund["label"]
    close(fund["coefficient"], np.linalg.solve(K.loc[picks, picks], (K @ shares)[picks]))
    assert "replace" in failure(run("nystrom", matrix, "-k", 3, "--target", target, "-o", target))


def test_nystrom_gives_a_rule_for_the_mean(run, write):
    x = np.random.default_rng(0).normal(size=300)
    points = write("x.csv", pd.DataFrame({"x": x}).to_csv(index=False))
    rule = answer(run("nystrom", points, "-k", 10, "--target", "mean", "--json"))
    close(np.cos(x[rule["indices"]]) @ rule["coefficients"], np.cos(x).mean(), atol=5e-3)
