"""What cannot fit is refused with its size, in a child process whose memory is capped."""

import gzip
import io
import json
import re
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scipy.io
from scipy import sparse

from colsel import SizeError
from colsel._base import memory

SCRIPT = """
import json, resource, sys
import numpy as np, psutil, pyarrow.parquet, scipy.io, scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator
import colsel
from colsel import gallery, io, markov, tensor
from colsel.estimators import Nystroem
X = np.random.default_rng(0).normal(size=(50_000, 2))
K, S, k = colsel.Kernel(X, "rbf"), sp.eye_array(50_000, format="csr"), 20_000
cap = psutil.Process().memory_info().vms + 2**31
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
outcomes = {}
for request in sys.argv[1:]:
    try:
        outcomes[request] = repr(eval(request))
    except Exception as error:
        outcomes[request] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
"""
REQUESTS = [
    "colsel.nystrom(K, k)",
    "colsel.nystrom(K, 2).to_dense()",
    "colsel.cx(S, k)",
    "colsel.cx(aslinearoperator(S), k)",
    "colsel.cx(sp.coo_array((10**9, 10**9)), 1)",
    "colsel.svd(S, k)",
    "colsel.maxvol(S)",
    "colsel.compare(K, [k])",
    "markov.compress(gallery.landscape(200, 2), k)",
    "Nystroem(n_components=k).fit(X)",
    "gallery.hilbert(10**5)",
    "gallery.star(10**10)",
    *(f"io.read_matrix('huge.{end}')" for end in ("npy", "npz", "mtx", "mtx.gz", "mat", "sparse")),
    "io.read_matrix('hugesparse.npz')",
    "io.read_matrix('huge.parquet')",
    "io.read_chain('huge.mtx')",
    "tensor.hosvd(io.read_tensor('huge.tns').values, (1, 1, 1))",
]
EDGES = "io.read_edges('ids.txt')"


def write_files(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    claim, npy = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**5)}, io.BytesIO()
    np.lib.format.write_array_header_1_0(npy, claim)
    with zipfile.ZipFile(folder / "huge.npz", "w") as archive:
        archive.writestr("a.npy", npy.getvalue())
    sparse.save_npz(folder / "hugesparse.npz", sparse.coo_array((10**10, 10**10)))
    scipy.io.savemat(mat := io.BytesIO(), {"a": np.empty((3, 5), object).astype(str).astype("O")})
    rows = 2**21 + 12345  # the footer gives it as a varint of four bytes, doubled
    pq.write_table(pa.table({"a": np.zeros(rows, np.int8)}), parquet := io.BytesIO())

    def varint(n):
        return bytes((2 * n >> 7 * i) & 127 | 128 * (i < 3) for i in range(4))

    mtx = b"%%MatrixMarket matrix array real general\n100000 100000\n1\n"
    for name, contents in {
        "huge.npy": npy.getvalue(),
        "huge.mtx": mtx,
        "huge.mtx.gz": gzip.compress(mtx),
        "huge.mat": mat.getvalue().replace(struct.pack("2i", 3, 5), struct.pack("2i", 9**5, 9**5)),
        "huge.parquet": parquet.getvalue().replace(varint(rows), varint(2**27 - 1)),
        "huge.sparse": b"1 1 1\n1000000000000 2 1\n",
        "huge.tns": b"3 1\n1000000000000 2 2\n1 1 1 1.0\n",
        "ids.txt": b"1 9000000000000000000\n1 5\n5 7\n",
    }.items():
        (folder / name).write_bytes(contents)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("needs RLIMIT_AS")
    write_files(folder := tmp_path_factory.mktemp("claims"))
    command = [sys.executable, "-c", SCRIPT, *REQUESTS, EDGES]
    return json.loads(subprocess.check_output(command, cwd=folder))


@pytest.mark.parametrize("request_", REQUESTS)
def test_it_is_refused_with_the_size_and_a_way_out(outcomes, request_):
    assert re.fullmatch(r"SizeError: .*\d\.? [GT]iB.*: \w.{5,}", outcomes[request_])


def test_huge_ids_in_an_edge_list_are_only_names(outcomes):
    assert outcomes[EDGES].startswith("Matrix(4×4")


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    (unlimited := tmp_path / "unlimited").write_text("max\n")
    (limited := tmp_path / "limited").write_text(f"{2**29}\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", (unlimited, tmp_path / "absent", limited))
    with pytest.raises(SizeError, match=r"needs 0\.5 GiB"):
        memory.require_memory(2**29, "this", "do less")
