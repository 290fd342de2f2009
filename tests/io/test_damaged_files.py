"""Seeded damage to a small file of each format gives a result or a refusal, and nothing else."""

import gzip
import random
import re
from contextlib import suppress
from functools import partial
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from scipy import sparse

from colsel import InputError, SizeError, io
from colsel.io import read_chain, read_edges, read_matrix, read_tensor, read_trajectories

R = np.array([[-3, 1, 2, 0], [1, -2.5, 0.5, 1], [2, 0.5, -3, 0.5], [0, 1, 0.5, -1.5]])
VARIABLES = {"A": R, "s": {"B": sparse.csc_array(R), "name": "rates", "c": np.array([1, "x"], "O")}}
WORDS = [
    *(bytes([byte]) for byte in b'\n\r\t ,;"#%-.01x\0\xff'),
    *b"-1 1.5 nan inf 1e999 NA null 99999999999999 9999999999999999999999".split(),
    "²".encode(),
    b"",
]


def written(save, *arguments, **options):
    save(file := BytesIO(), *arguments, **options)
    return file.getvalue()


def read_folder(path):
    return io.read_pathsample(path.parent, 1.0)


FILES = {
    "named.csv": (b'name,x,y\n"a",1.5,2\nb,3,4e-2\nc,-5,6\n', partial(read_matrix, row_names=0)),
    "commas.csv": (b"Title\nx;y\n1,5;2,25\n3;4,5\n", read_matrix),
    "packed.csv.gz": (gzip.compress(b"1,2\n3,4\n", mtime=0), read_matrix),
    "rates.csv": (b",a,b,c\na,-2,1,1\nb,1,-3,2\nc,1,2,-3\n", read_chain),
    "edges.txt": (b"from to rate\na b 1\nb a 2\nb c 1\nc b 3\n", read_edges),
    "walk.txt": (b"time,state\n0,1\n1,2\n2,1\n3,NA\n4,2\n", read_trajectories),
    "entries.sparse": (b"1 1 2.0\n2 3 1.5\n3 2 1.5\n", read_matrix),
    "frostt.tns": (b"3 2\n2 3 4\n1 1 1 1.5\n2 3 4 -2\n", read_tensor),
    "toolbox.tns": (b"sptensor\n3\n2 3 4\n2\n1 1 1 1.5\n2 3 4 -2\n", read_tensor),
    "metis.graph": (b"% a path\n3 2 1\n2 5\n1 5 3 2\n2 2\n", read_matrix),
    "min.data": (b"-1.0 2.0 1\n-1.5 2.5 2\n-0.5 2.1 1\n", read_folder),
    "ts.data": (b"0.5 1.0 1 1 2\n0.7 1.2 1 2 3\n", read_folder),
    "fold.bar": (b"  GGAAACC\n 1 ((...)) -1.2 0 3.0\n 2 ....... 0.0 1 1.0\n", read_chain),
    "fold.rts": (b"0 1\n2 0\n", read_chain),
    "dense.mtx": (written(scipy.io.mmwrite, R), read_matrix),
    "sparse.mtx": (written(scipy.io.mmwrite, sparse.coo_array(R)), read_matrix),
    "array.npy": (written(np.save, R), read_matrix),
    "sparse.npz": (written(sparse.save_npz, sparse.csr_array(R)), read_matrix),
    "plain.mat": (written(scipy.io.savemat, VARIABLES), partial(read_matrix, variable="s.B")),
    "packed.mat": (
        written(scipy.io.savemat, VARIABLES, do_compression=True),
        partial(read_matrix, variable="A"),
    ),
    "table.parquet": (written(partial(pq.write_table, pa.table({"x": R[0]}))), read_matrix),
}


def damaged(contents, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = stop = rng.randrange(len(contents) + 1)
        new, kind = rng.choice(WORDS), rng.random()
        if kind < 0.4 and (words := list(re.finditer(rb"[\w.]+", contents))):
            start, stop = rng.choice(words).span()
        elif kind < 0.7:
            new, stop = rng.randbytes(1), start + 1
        elif kind < 0.8:
            new, stop = b"", start + rng.choice([1, 5, 10**6])
        contents = contents[:start] + new + contents[stop:]
    return contents


@pytest.mark.parametrize("name", FILES)
def test_damage_is_read_or_refused(tmp_path, name):
    for other, (contents, _) in FILES.items():
        (tmp_path / other).write_bytes(contents)
    (contents, read), path, rng = FILES[name], tmp_path / name, random.Random(name)
    read(path)
    for _ in range(100):
        path.write_bytes(damaged(contents, rng))
        with suppress(InputError, SizeError):
            read(path)


def test_a_damaged_saved_result_is_read_or_refused(tmp_path):
    import colsel

    io.save(colsel.cx(sparse.csr_array(R), 2), path := tmp_path / "result.npz")
    with np.load(path) as archive:
        members, rng = dict(archive), random.Random(0)
    for _ in range(100):
        tree = np.frombuffer(damaged(members["colsel"].tobytes(), rng), np.uint8)
        np.savez(path, **members | {"colsel": tree})
        with suppress(InputError):
            io.load(path)


@pytest.mark.parametrize("name", ["plain.csv", "plain.txt", "plain.mtx"])
def test_what_is_read_from_damaged_numbers_is_what_python_reads(tmp_path, name):
    path, rng, cells = tmp_path / name, random.Random(name), [str(x).encode() for x in R.ravel()]
    for _ in range(150):
        changed = list(cells)
        changed[9] = re.sub(rb'[\s\x1c-\x1f,;"#%]', b"", damaged(cells[9], rng)) or b"0"
        if name.endswith("mtx"):
            head, mark = b"%%MatrixMarket matrix array real general\n4 4\n", b"\n"
        else:
            head, mark = b"", b"," if name.endswith("csv") else b" "
        path.write_bytes(head + b"\n".join(mark.join(changed[i : i + 4]) for i in (0, 4, 8, 12)))
        try:
            values = read_matrix(path).values
        except InputError:
            continue
        found = values.ravel("F" if head else "C")
        np.testing.assert_array_equal(found, list(map(float, changed)))


@pytest.mark.parametrize(
    "body",
    [b"2 2\n1\n2\n", b"2 2\n1\n2\n3\n4\n5\n", b"2 3\n1\n2\n3\n", b"1 1\n5\0\n", b"1 1\n1.0-100"],
)
def test_a_wrong_triangle_is_refused(tmp_path, body):
    (path := tmp_path / "a.mtx").write_bytes(b"%%MatrixMarket matrix array real symmetric\n" + body)
    with pytest.raises(InputError):
        read_matrix(path)
