"""Save every result class, and pickle each of those and every estimator, with their answers.

Run `python -m tests.saved.record FOLDER` with a released colsel, once for each format version.
The files are never written again: every later colsel must give the same answers from them.
"""

import dataclasses
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.gaussian_process.kernels import RBF

import colsel
from colsel import estimators, io, markov, tensor
from tests.saved.questions import ask, gaussian_pair

RNG = np.random.default_rng(0)
A = RNG.normal(size=(20, 6))
K = A @ A.T
T = A.reshape(4, 5, 6)
FRAME = pd.DataFrame(A, columns=["a", ("b", 1), 2, "=d", "é", "f"])
CHAIN = markov.Chain.from_graph(abs(K), labels=[f"s{i}" for i in range(20)])
RUN = RNG.integers(4, size=300)
FEATURES = np.repeat(RUN, 5) + np.tile(A[:, 0], 75) / 9
X = RNG.normal(size=(40, 4))
Y = np.sin(X[:, :2])
CLASSES = np.array(["a", "b", "c"])[np.arange(40) % 3]
NAMED = pd.DataFrame(X, columns=list("pqrs"))

DENSE = ["x.to_dense()"]
RESULTS = {
    "Nystrom": (colsel.nystrom(K, 3), [*DENSE, "x @ np.ones(20)"]),
    "Nystrom_kernel": (colsel.nystrom(colsel.Kernel(X), 5, refine=True, rng=0), DENSE),
    "Nystrom_sketch": (colsel.sketch_nystrom(K, 3, rng=0), DENSE),
    "CX": (colsel.cx(FRAME, 3), DENSE),
    "CX_sparse_rows": (colsel.cx(sparse.csr_array(A), 3, axis=0), DENSE),
    "TwoSidedID": (colsel.cx(A, 3).two_sided(), DENSE),
    "CUR": (colsel.cur(FRAME, 3), DENSE),
    "CUR_sparse": (colsel.cur(sparse.csr_array(A), 3), DENSE),
    "Cross": (colsel.cross(A, 3, rng=0), DENSE),
    "SVD": (colsel.svd(A, 3), DENSE),
    "PCA": (colsel.pca(FRAME, 2), []),
    "PCA_scaled": (colsel.pca(X, 2, scale=True), ["x.transform(POINTS)"]),
    "Maxvol": (colsel.maxvol(A), []),
    "Design": (colsel.design(A, 8), []),
    "Comparison": (colsel.compare(K, [2, 3], ["nuclear", "uniform"], 2), []),
    "Diagnostics": (colsel.diagnose(K, 2), []),
    "Chain": (CHAIN, ["x.timescales(3)", "x.mfpt('s0', 's1')", "x.rates"]),
    "Chain_sparse": (colsel.gallery.birth_death(1601), ["x.mfpt(0, 9)"]),
    "Chain_discrete": (markov.Chain.from_trajectories(RUN, lag=2), ["x.transition_matrix"]),
    "Compression": (markov.compress(CHAIN, 3), ["x.propagate('s3', [0.1, 1])", "x.assignments"]),
    "Projection": (markov.project(CHAIN, A[:, :2]), ["x.propagate('s3', [0.1, 1])"]),
    "TimescaleBounds": (markov.compress(CHAIN, 3).timescale_bounds(), []),
    "Kinetics": (markov.learn_kinetics(FEATURES, 2, lag=1, rng=0), ["x.transform(POINTS[:, :1])"]),
    "Advice": (markov.advise_k(CHAIN, 5), []),
    "ImpliedTimescales": (markov.implied_timescales(RUN), []),
    "Relaxation": (markov.relaxation(markov.compress(CHAIN, 3)), []),
    "CoreID": (tensor.core_id(T, (2, 2, 3)), DENSE),
    "SatelliteID": (tensor.satellite_id(T, (2, 2, 3)), DENSE),
    "Tucker": (tensor.hosvd(T, (2, 2, 3)), DENSE),
    "TensorTrain": (tensor.tt_cross(lambda i: 1 / (1 + i.sum(1)), (4, 4, 4), tol=1e-3), DENSE),
    "CPTensor": (tensor.moment(A, 3), DENSE),
    "SparseTensor": (tensor.SparseTensor([[0, 1], [2, 0], [1, 1]], [1.0, 2.0]), DENSE),
    "Matrix": (io.Matrix(A), []),
}

TRANSFORM = ["x.transform(POINTS)"]
PREDICT = ["x.predict(POINTS)"]
ESTIMATORS = {
    "Nystroem": (estimators.Nystroem(n_components=8).fit(X), TRANSFORM),
    "Kernel": (colsel.Kernel(X), ["x.to_dense()", "x.cross(POINTS)"]),
    "Kernel_laplacian": (colsel.Kernel(X, "laplacian"), ["x.to_dense()"]),
    "Kernel_poly": (colsel.Kernel(X, "poly"), ["x.to_dense()"]),
    "Nystroem_uniform": (
        estimators.Nystroem("sigmoid", n_components=8, method="uniform").fit(X),
        TRANSFORM,
    ),
    "Nystroem_matern": (
        estimators.Nystroem("matern", kernel_params={"nu": 2.5}, n_components=8).fit(X),
        TRANSFORM,
    ),
    "Nystroem_function": (estimators.Nystroem(gaussian_pair, n_components=8).fit(X), TRANSFORM),
    "Nystroem_process": (estimators.Nystroem(RBF(2.0), n_components=8).fit(X), TRANSFORM),
    "Nystroem_precomputed": (
        estimators.Nystroem("precomputed", n_components=3).fit(K[:4, :4]),
        TRANSFORM,
    ),
    "Nystroem_sparse": (estimators.Nystroem(n_components=8).fit(sparse.csr_array(X)), TRANSFORM),
    "Nystroem_many_rows": (
        estimators.Nystroem(n_components=30).fit(RNG.normal(size=(150_000, 4))),
        TRANSFORM,
    ),
    "KernelRidge": (
        estimators.KernelRidge(n_components=8, alphas=[0.1, 1], fit_intercept=True).fit(X, Y),
        [*PREDICT, "x.predict_path(POINTS, [0.5, 2])"],
    ),
    "KernelRidge_cg": (
        estimators.KernelRidge(n_components=8, solver="cg").fit(X, Y[:, 0]),
        PREDICT,
    ),
    "KernelRidgeClassifier": (
        estimators.KernelRidgeClassifier(n_components=8).fit(X, CLASSES),
        [*PREDICT, "x.decision_function(POINTS)"],
    ),
    "KernelPCA": (estimators.KernelPCA(2).fit(X), TRANSFORM),
    "KernelPCA_landmarks": (estimators.KernelPCA(2, n_landmarks=8).fit(X), TRANSFORM),
    "SpectralClustering": (estimators.SpectralClustering(2).fit(X), PREDICT),
    "SpectralClustering_landmarks": (
        estimators.SpectralClustering(2, n_components=8).fit(X),
        PREDICT,
    ),
    "ColumnSelector": (
        estimators.ColumnSelector(2).fit(NAMED),
        ["x.get_feature_names_out()", "x.reconstruct(POINTS[:, :2])"],
    ),
    "SampleSelector": (estimators.SampleSelector(3).fit(X), ["x.get_support()"]),
    "SensorPlacement": (
        estimators.SensorPlacement(2, noise=0.1, mask=[3]).fit(X),
        [*TRANSFORM, "x.reconstruct(POINTS[:, :2])"],
    ),
}


def public_parts(value, path):
    """Expressions for the public data that `value` holds, at any depth."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
    elif hasattr(value, "fit"):
        names = [name for name in dir(value) if name.endswith("_") and name[0] != "_"]
    elif isinstance(value, tuple | list):
        return [part for i, x in enumerate(value) for part in public_parts(x, f"{path}[{i}]")]
    elif isinstance(value, dict):
        return [part for key, x in value.items() for part in public_parts(x, f"{path}[{key!r}]")]
    elif isinstance(value, colsel.Kernel):
        names = ["shape"]
    else:
        return [path]
    found = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return [part for name, x in found.items() for part in public_parts(x, f"{path}.{name}")]


def record(folder):
    folder.mkdir()
    answers = {}
    for name, (value, questions) in (RESULTS | ESTIMATORS).items():
        copies = {}
        if name in RESULTS:
            io.save(value, folder / f"{name}.npz")
            copies[f"{name}.npz"] = io.load(folder / f"{name}.npz")
        for question in questions:  # so that the pickle holds what use has cached
            ask(value, question)
        pickled = pickle.dumps(value)
        if b"pandas" not in pickled:  # whose own pickles do not open in its older versions
            (folder / f"{name}.pickle").write_bytes(pickled)
            copies[f"{name}.pickle"] = pickle.loads(pickled)
        for file, opened in copies.items():
            for question in public_parts(opened, "x") + questions:
                answers[f"{file}: {question}"] = ask(opened, question)
    np.savez_compressed(folder / "answers.npz", **answers)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
