"""Every result saves, loads and exports; and a failed write leaves the old file."""

import csv
import dataclasses
import datetime
import json
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import colsel
from colsel import Estimate, InputError, io, markov, tensor
from colsel.io.export import plain

A = np.random.default_rng(0).normal(size=(20, 6))
K, T = A @ A.T, A.reshape(4, 5, 6)
FRAME = pd.DataFrame(A, columns=["a", ("b", 1), 2, "=d", "é", "f"])
CHAIN = markov.Chain.from_graph(abs(K), labels=[(i, "x") for i in range(20)])
RUN = np.random.default_rng(0).integers(4, size=300)


def kinetics():
    pytest.importorskip("deeptime")
    return markov.learn_kinetics(np.repeat(RUN, 5) + np.tile(A[:, 0], 75) / 9, 2, lag=1, rng=0)


def lumped_run():
    return markov.lump(markov.Chain.from_trajectories(RUN), assignments=[0, 0, 1, 1])


RESULTS = {
    "Nystrom": lambda: colsel.nystrom(K.astype("c8"), 3),
    "sketch": lambda: colsel.sketch_nystrom(K, 3),
    "CX": lambda: colsel.cx(FRAME, 3),
    "TwoSidedID": lambda: colsel.cx(A, 3).two_sided(),
    "CUR": lambda: colsel.cur(sparse.csr_array(A), 3),
    "named CUR": lambda: colsel.cur(FRAME, 3),
    "Cross": lambda: colsel.cross(A, 3),
    "SVD": lambda: colsel.svd(A, 3),
    "PCA": lambda: colsel.pca(FRAME, 2),
    "Maxvol": lambda: colsel.maxvol(A),
    "Design": lambda: colsel.design(A, 8),
    "Comparison": lambda: colsel.compare(K, [2, 3], ["nuclear", "uniform"], 2),
    "Diagnostics": lambda: colsel.diagnose(K, 2),
    "Chain": lambda: CHAIN,
    "Compression": lambda: markov.compress(CHAIN, 3),
    "Lumping": lambda: markov.lump(CHAIN, assignments=list("abcd") * 5),
    "ReactiveFlux": lambda: CHAIN.reactive_flux((0, "x"), (5, "x")),
    "Pathways": lambda: CHAIN.reactive_flux((0, "x"), (5, "x")).pathways(),
    "Bootstrap": lambda: markov.bootstrap(lumped_run(), RUN, samples=39),
    "Interval": lambda: markov.bootstrap(lumped_run(), RUN, samples=39).rates,
    "ChapmanKolmogorov": lambda: markov.ck_test(lumped_run(), RUN),
    "Projection": lambda: markov.project(CHAIN, A[:, :2]),
    "TimescaleBounds": lambda: markov.compress(CHAIN, 3).timescale_bounds(),
    "Kinetics": kinetics,
    "Advice": lambda: markov.advise_k(CHAIN, 5),
    "ImpliedTimescales": lambda: markov.implied_timescales(RUN),
    "Relaxation": lambda: markov.relaxation(markov.compress(CHAIN, 3)),
    "CoreID": lambda: tensor.core_id(T, (2, 2, 3)),
    "SatelliteID": lambda: tensor.satellite_id(T, (2, 2, 3)),
    "Tucker": lambda: tensor.hosvd(T, (2, 2, 3)),
    "TensorTrain": lambda: tensor.tt_cross(lambda i: 1 / (1 + i.sum(axis=1)), (4, 4, 4), tol=1e-3),
    "CPTensor": lambda: tensor.moment(A, 3),
    "SparseTensor": lambda: tensor.SparseTensor([[0, 1], [2, 0], [1, 1]], [1.0, 2.0]),
}


def assert_same(found, expected):
    if dataclasses.is_dataclass(expected):
        assert type(found) is type(expected)
        for field in dataclasses.fields(expected):
            if field.metadata.get("save", True):
                assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_index_type=False)
    elif sparse.issparse(expected):
        assert found.format == expected.format
        assert_same(found.toarray(), expected.toarray())
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, tuple | list):
        assert type(found) is type(expected) and len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
        assert getattr(found, "standard_error", 0) == getattr(expected, "standard_error", 0)


def test_every_public_result_is_tried():
    names = {
        name
        for module in (colsel, markov, tensor)
        for name in module.__all__
        if name[0].isupper() and dataclasses.is_dataclass(getattr(module, name))
    }
    assert names - {"Plan", "Guard", "Traits"} <= set(RESULTS)  # the first two are parts of others


@pytest.mark.parametrize("name", RESULTS)
def test_results_save_load_and_export(tmp_path, name):
    result = RESULTS[name]()
    io.save(result, tmp_path / "r.npz")
    loaded = io.load(tmp_path / "r.npz")
    assert_same(loaded, result)
    assert repr(loaded) == repr(result)
    io.export_csv(loaded, tmp_path / "r.csv")
    table = pd.read_csv(tmp_path / "r.csv")
    assert len(table) and not table.astype(str).stack().str.contains(r"\[").any()


def test_a_loaded_model_still_works(tmp_path):
    model = markov.compress(CHAIN, 3)
    io.save({"model": dataclasses.replace(model, error=Estimate(2.0, 0.5))}, tmp_path / "r.npz")
    loaded = io.load(tmp_path / "r.npz")["model"]
    assert loaded.error.standard_error == 0.5
    np.testing.assert_allclose(
        loaded.propagate((3, "x"), [1, 9]), model.propagate((3, "x"), [1, 9])
    )


def test_a_file_of_format_version_1_loads():
    saved = io.load(Path(__file__).parent / "data" / "version_1.npz")
    np.testing.assert_allclose(saved["nystrom"].to_dense(), [[4, 2], [2, 1]])
    assert saved["nystrom"].error == pytest.approx(2 / 7) and saved["nystrom"].stop_reason == "k"
    model = saved["model"]
    assert model.labels.tolist() == ["a", "c"] and model.full.labels.tolist() == ["a", "b", "c"]
    assert model.chain.mfpt("a", "c") == pytest.approx(3) == model.full.mfpt("a", "c")
    assert saved["cx"].labels.tolist() == ["y"] and saved["estimate"].standard_error == 0.25


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"version": 3, "result": None}, "version 3"),
        ({"version": 1, "result": ["dataclass", ["fractions:Fraction", {}]]}, "not a class of"),
        ({"version": 1, "result": ["dataclass", ["colsel.io.files:Path", {}]]}, "not a class of"),
        ({"version": 1, "result": ["dataclass", ["colsel:Nystrom", {}]]}, "has no indices"),
        ({"version": 1, "result": ["array", "lost"]}, "damaged"),
        (None, "not a saved result"),
    ],
)
def test_other_files_are_refused(tmp_path, tree, cause):
    members = {"colsel": np.frombuffer(json.dumps(tree).encode(), np.uint8)} if tree else {"A": A}
    np.savez(tmp_path / "r.npz", **members)
    with pytest.raises(InputError, match=cause):
        io.load(tmp_path / "r.npz")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "r.npz"
    io.save(CHAIN, path)
    before = path.read_bytes()

    def interrupted(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        io.save(CHAIN, path)
    with pytest.raises(InputError, match="not plain data"):
        io.save([print], path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_csv_keeps_numbers_exact_and_text_as_text(tmp_path):
    names = ["=1+1", "@x", "-5", 'a,"b"']
    model = markov.compress(markov.Chain.from_graph(abs(K[:4, :4]), labels=names), 2)
    io.export_csv(model, tmp_path / "r.csv", "committors")
    with open(tmp_path / "r.csv", newline="") as file:
        _, *rows = csv.reader(file)
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "-5", 'a,"b"']
    assert np.array_equal(np.array([row[2:] for row in rows], float), model.committors)
    with pytest.raises(InputError, match="no field 'nothing'"):
        io.export_csv(model, tmp_path / "r.csv", "nothing")


def test_json_is_strict_and_keeps_standard_errors():
    found = plain({"error": Estimate(1.5, 0.1), "times": np.array([np.inf, 1]), "k": np.int8(2)})
    assert found == {"error": 1.5, "error_standard_error": 0.1, "times": [None, 1], "k": 2}


def test_classes_go_by_their_public_address_and_version_1_by_name(tmp_path):
    io.save(markov.compress(CHAIN, 3), tmp_path / "r.npz")
    members = dict(np.load(tmp_path / "r.npz"))
    text = members["colsel"].tobytes().decode()
    assert '"colsel.markov:Compression"' in text and '"colsel.markov:Chain"' in text
    text = text.replace('"version": 2', '"version": 1').replace("markov:", "since.moved:")
    np.savez(tmp_path / "r.npz", **members | {"colsel": np.frombuffer(text.encode(), np.uint8)})
    assert_same(io.load(tmp_path / "r.npz"), markov.compress(CHAIN, 3))


DAYS = pd.date_range("2024-03-29", periods=6, name="day")
LABELS = {
    "dates": (DAYS, "2024-0"),
    "nanoseconds": (DAYS.as_unit("ns") + pd.Timedelta(1, "ns"), "00.000000001"),
    "zone": (DAYS.tz_localize("Europe/Paris"), ":00+0"),
    "utc": (DAYS.tz_localize("UTC"), "+00:00"),
    "periods": (pd.period_range("2024Q1", periods=6, freq="Q"), "Q"),
    "durations": (pd.to_timedelta(np.arange(1, 7), unit="D").as_unit("ns"), "s"),
    "plain dates": (pd.Index(DAYS.date), "2024-0"),
    "times": (pd.Index([datetime.time(hour) for hour in range(6)]), ":00"),
    "bytes": (pd.Index([b"gene" + bytes([i]) for i in range(250, 256)]), ",gene"),
    "categories": (pd.CategoricalIndex(list("uvwxyz"), list("zyxwvu"), True), ","),
    "bins": (pd.interval_range(0, 6), "]"),
    "levels": (pd.MultiIndex.from_product([["a", "b"], DAYS[:3]], names=["x", "y"]), "2024-0"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_and_are_printed(tmp_path, kind):
    labels, printed = LABELS[kind]
    fit = colsel.cx(pd.DataFrame(A, columns=labels), 3)
    chain = markov.Chain.from_graph(pd.DataFrame(abs(K[:6, :6]), labels, labels))
    io.save([fit, chain, labels], tmp_path / "r.npz")
    loaded = io.load(tmp_path / "r.npz")
    assert list(map(repr, loaded[0].labels)) == list(map(repr, fit.labels))
    assert list(map(repr, loaded[1].labels)) == list(map(repr, chain.labels))
    assert loaded[1].mfpt(labels[0], labels[3]) == chain.mfpt(labels[0], labels[3])
    assert loaded[2].equals(labels)
    assert (loaded[2].dtype, loaded[2].names) == (labels.dtype, labels.names)
    io.export_csv(loaded[0], tmp_path / "r.csv")
    assert printed in (tmp_path / "r.csv").read_text().splitlines()[1]


def test_single_dates_come_back(tmp_path):
    second_time = datetime.datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1)
    values = [second_time, datetime.timedelta(-1, 5), np.datetime64(7, "ns"), pd.NaT, pd.NA]
    io.save(values, tmp_path / "r.npz")
    assert repr(io.load(tmp_path / "r.npz")) == repr(values)
