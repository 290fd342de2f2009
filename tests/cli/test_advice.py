"""Each way out that a message offers works when it is pasted."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from colsel import io

WALK = np.cumsum(np.random.default_rng(0).integers(-1, 2, 200)) % 3
HOLED = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 18))).add_prefix("size, part ")
HOLED = HOLED.mask(np.eye(30, 18, dtype=bool))
WORDY = (
    HOLED.astype(object).fillna("ask").assign(x=range(0, -30, -1), y=[None] * 2 + [1.5, 2.5] * 14)
)
FLAGS = re.compile(r"--[a-z-]+(?: (?!or\b|--)[^\s;)]+)?(?: --[a-z-]+ \S+)*")
CASES = {
    "gaps": ("svd", HOLED.to_csv(index=False), 2),
    "words and gaps": ("svd", WORDY.to_csv(index=False), 2),
    "nan": ("pca", "a,b\n1,2\nnan,3\n4,9\n5,1\n", 2),
    "years": ("svd", "2021,2022,2023\n1.5,2.5,4\n3,1,2\n", 2),
    "thousands": ("svd", "x;y\n1,234;5\n2,500;6\n", 1),
    "points": ("svd", "x;y\n1.234;5\n250;6\n", 1),
    "heavy diagonal": ("markov", "90.5 2.5 0\n2.5 40 1.5\n0 1.5 20\n", 2),
    "jumps": ("markov", "0 1 0\n.5 0 .5\n0 1 0\n", 2),
    "four columns": ("markov", "1 2 3 1\n2 3 4 5\n3 4 5 1\n4 5 6 1\n5 6 7 7\n", 2),
    "two columns": ("markov", "".join(f"{i} {x}\n" for i, x in enumerate(WALK)), 2),
    "uneven times": ("markov", "t,s\n" + "".join(f"{i * i},{x}\n" for i, x in enumerate(WALK)), 1),
    "noise": ("markov", "".join(f"{x - 1}\n" for x in WALK), 2),
    "unrelated names": ("markov", ",V1,V2\na,-1,1\nb,2,-2\n", 1),
    "letter case": ("markov", "open\nshut\nOpen\nshut\nopen\n", 2),
    "first names": ("markov", "x,y\na,b\nb,c\n", 1),
}


def ways_out(result):
    assert result.exit_code == 1
    return [way.split() for way in FLAGS.findall(result.stderr)]


@pytest.mark.parametrize("case", CASES)
def test_advice_works(run, write, case):
    command, text, working = CASES[case]
    typed = [command, write("input.txt", text), "-k", 1]
    ways = ways_out(run(*typed))
    assert len(ways) >= working
    for way in ways[:working]:
        result = run(*typed, *way)
        assert result.exit_code == 0, (way, result.stderr)


def test_missing_values_are_dropped_or_filled(write):
    path = write("holed.csv", HOLED.to_csv(index=False))
    dropped = io.read_matrix(path, missing="drop")
    assert np.array_equal(dropped.values, HOLED.dropna())
    assert dropped.row_labels.tolist() == list(range(18, 30))
    assert np.allclose(io.read_matrix(path, missing="mean").values, HOLED.fillna(HOLED.mean()))


def test_a_temperature_in_kelvin_is_asked_about(run, write, tmp_path):
    write("min.data", "-2.0 1.0 1\n-1.0 1.0 1\n")
    write("ts.data", "3.0 1.0 1 1 2\n")
    typed = ["markov", tmp_path, "-k", 2, "--json", "-T", 298]
    ways = ways_out(run(*typed))
    for way, kT in zip(ways, [0.5922, 2.478, 0.02568, 298], strict=True):
        populations = json.loads(run(*typed, *way).stdout)["populations"]
        assert max(populations) / min(populations) == pytest.approx(np.exp(1 / kT))
