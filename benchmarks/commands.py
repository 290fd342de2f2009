"""Whole commands, each a new process with its imports and the reading of its file."""

from benchmarks.harness import colsel_command, race, script

NYSTROEM = (
    "import sys, pandas; from sklearn.kernel_approximation import Nystroem;"
    "X = pandas.read_csv(sys.argv[1]).drop(columns='y');"
    "Nystroem(n_components=int(sys.argv[2])).fit_transform((X - X.mean()) / X.std())"
)
PCCA = (
    "import sys, numpy; from deeptime.markov.msm import MaximumLikelihoodMSM as MSM;"
    "MSM(lagtime=50).fit_fetch(numpy.loadtxt(sys.argv[1], int)).pcca(3)"
)


def bench_nystrom(data):
    path = data / "regression/CASP.csv.gz"
    ours = colsel_command("nystrom", path, "-k", 200, "--drop", "y", "--standardize")
    peers = {"a scikit-learn script": script(NYSTROEM, path, 200)}
    race("`colsel nystrom`, CASP, k = 200", ours, peers)


def bench_markov(data):
    path = next((data / "markov/hp35").iterdir())
    ours = colsel_command("markov", path, "-k", 3, "--lag", 50)
    race("`colsel markov`, villin, k = 3", ours, {"a deeptime script": script(PCCA, path)})
