"""Text and Parquet tables: the same numbers from every ordinary layout, or the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colsel import InputError
from colsel.io import read_chain, read_edges, read_matrix

VALUES = [[1.5, -20.25, 3.0], [0.125, 5.0, -6e-3], [7.0, 8.5, 1234.5]]
BODY = "1.5,-20.25,3\n0.125,5,-6e-3\n7,8.5,1234.5\n"
CSV = "x,y,z\n" + BODY
COMMAS = CSV.replace(",", ";").replace(".", ",")
LAYOUTS = {
    "plain": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "blanks": "  " + CSV.replace(",", "   ").replace("\n", " \n"),
    "padded": CSV.replace(",", ", "),
    "decimal commas": COMMAS,
    "decimal commas and blanks": COMMAS.replace(";", " "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.splitlines()),
    "title": "Run 7 of 2024\n\n" + CSV,
    "padded title": "Results,,\n,,\n" + CSV,
    "comments": "# made, at last\n" + CSV.replace("\n7", "\n# a, b, c\n7"),
    "commented header": "# " + CSV,
    "empty rows": CSV.replace("\n7", "\n,,\n\n  \n7") + "\n\n",
    "trailing delimiter": CSV.replace("\n", ",\n"),
    "no last newline": CSV.strip(),
    "units": CSV.replace("z\n", "z\nm,-,kg\n"),
    "names of groups": "place,,mass\n" + CSV,
    "fortran": CSV.replace("-6e-3", "-6.0D-03"),
    "comments with no blank": CSV.replace("\n7", "\n#restart\n#1,2,3\n7"),
    "separator line": "sep=;\n" + COMMAS,
    "code fence": f"```csv\n{CSV}```\n",
    "full-width digits": CSV.replace("8.5", "８．５"),
    "minus signs": CSV.replace("-20", "−20"),
}


@pytest.mark.parametrize("name", ["t.csv", "t.txt.gz"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_agree(write, layout, name):
    matrix = read_matrix(write(name, LAYOUTS[layout]))
    assert matrix.values.tolist() == VALUES
    assert matrix.column_labels.tolist() == ["x", "y", "z"]


def test_no_digit_is_lost(tmp_path):
    values = np.random.default_rng(0).lognormal(sigma=30, size=(50, 4))
    np.savetxt(tmp_path / "t.csv", values, delimiter=",")
    matrix = read_matrix(tmp_path / "t.csv")
    assert np.array_equal(matrix.values, values) and matrix.column_labels is None


def test_a_late_fraction_among_integers_is_kept(write):
    assert read_matrix(write("t.csv", "1,2\n" * 40 + "1,2.5\n")).values[-1, 1] == 2.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV + "1,2,3\n" * 30 + "1,oops,3\n", "column y .*line 35 has 'oops'"),
        (CSV + "#N/A,2,3\n", "column x .*line 5 has a missing value"),
        (CSV + "1,,3\n", "column y .*line 5 has a missing value"),
        ("M,1\nF,2\n", "column 0 .*line 1 has 'M'.*--drop"),
        ("flag,x\nTrue,1\nFalse,2\n", "column flag"),
        ("day,x\n2024-01-02,1\n2024-01-03,2\n", "column day"),
        (CSV + "1,2\n", "line 5 has 2 cells"),
        (CSV + "1,2,3,4\n", "line 5 has 4 cells"),
        ("1.5x,2,3\n" + BODY, "line 1.*--header or --no-header"),
        ("x;y\n1,234;5\n2,500;6\n", "line 2.*decimals or thousands"),
        ("x;y\n1,5;1.200\n2,5;6\n", "line 2 has '1.200'"),
        ('x,note\n1,a\n2,"b\n3,c\n4,d\n', "line 3 leaves a quote open"),
        ('1 a\n2 a\n3 a\n4 a\n5 "b\n6 c\n7 "d\n', "line 5 leaves a quote open"),
        ('x,note\n1,a\n,\n2,"\n3,c\n', "line 4 leaves a quote open"),
        ('x,y\n1,"2\n\n\n', "line 2 leaves a quote open"),
        ("0.1-100 0.2-101\n1 2\n3 4\n", "nearly a number.*--header"),
        ("1,2\n" * 40 + "0x1F,2\n", "line 41 has '0x1F'"),
        ("1,2\n" * 300_000 + "0x1F,2\n", "line 300001 has '0x1F'"),
        ('"x,y\n1,2\n', "quote open|no data"),
        ("x,y,z\n", "no data"),
        ("# nothing\n\n", "no data"),
        (CSV.encode("utf-16"), "not UTF-8"),
        ("é,y,z\n".encode("latin-1") + BODY.encode(), "not UTF-8"),
    ],
    ids=lambda value: ascii(value[-40:]),
)
def test_faults_are_named(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(write("t.csv", text))


def test_quoted_line_breaks_and_names_in_another_case(write):
    matrix = read_matrix(write("t.csv", 'NAME,x\n"a\nb",1\nc,2\n'), row_names="name")
    assert matrix.row_labels.tolist() == ["a\nb", "c"] and matrix.values.tolist() == [[1], [2]]


def test_a_quote_after_a_blank_is_no_part_of_a_name(write):
    assert read_edges(write("e.csv", '"a", "b"\n"b", "c"\n')).row_labels.tolist() == list("abc")


def test_late_comments_and_empty_rows(write):
    text = "x,y\n" + "1,2.5\n" * 30 + ",\n# more\n \n3,4\n,"
    assert read_matrix(write("t.csv", text)).values.tolist() == [[1, 2.5]] * 30 + [[3, 4]]


def test_flags_decide(write):
    assert read_matrix(write("t.csv", "x;y\n1,234;5\n"), decimal=",").values[0, 0] == 1.234
    years = read_matrix(write("t.csv", "2020,2021\n1,2\n"), header=True)
    assert years.column_labels.tolist() == ["2020", "2021"] and years.values.tolist() == [[1, 2]]
    assert read_matrix(write("t.dat", "9 9 9\n1:2\n"), skip=1, delimiter=":").values.shape == (1, 2)


def test_text_columns_are_dropped_or_name_rows_on_request(write):
    path = write("t.csv", 'id,x,kind,y\n"a, b",1,NA,2\nC#,3,p,4.5\nTotal,4,,6.5\n')
    matrix = read_matrix(path, row_names="id", drop=["kind"])
    assert matrix.row_labels.tolist() == ["a, b", "C#"] and "totals" in matrix.notes[0]
    assert matrix.values.tolist() == [[1, 2], [3, 4.5]]
    assert read_matrix(path, columns=["y", 1]).values.tolist() == [[2, 1], [4.5, 3]]
    with pytest.raises(InputError, match="no column 'z'"):
        read_matrix(path, drop=["z"])


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("columns", [None, ["x", "y", "z"]])
def test_what_pandas_writes_is_not_taken_as_data(tmp_path, index, columns):
    pd.DataFrame(VALUES, columns=columns).to_csv(tmp_path / "t.csv", index=index)
    assert read_matrix(tmp_path / "t.csv").values.tolist() == VALUES


def test_row_names_as_r_writes_them(write):
    matrix = read_matrix(write("t.txt", '"x" "y"\n"a" 1 2\n"b" 3 4\n'))
    assert matrix.values.tolist() == [[1, 2], [3, 4]] and matrix.row_labels.tolist() == ["a", "b"]


def test_parquet(tmp_path, write):
    frame = pd.DataFrame(VALUES, index=list("abc"), columns=list("xyz"), dtype="f4")
    matrix = read_matrix(write("t.parquet.gz", frame.to_parquet(row_group_size=2)))
    assert np.array_equal(matrix.values, frame) and matrix.row_labels.tolist() == list("abc")
    assert read_matrix(write("t.parquet", frame.to_parquet(index=False))).values.dtype == "f4"
    path = write("t.parquet", frame.assign(code=["1", "2", "3"], gap=[1, None, 2]).to_parquet())
    with pytest.raises(InputError, match="column code"):
        read_matrix(path)
    with pytest.raises(InputError, match=r"column gap .*row 1"):
        read_matrix(path, drop=["code"])


@pytest.mark.parametrize(
    ("text", "labels", "weights"),
    [
        ("# graph\n30 10\n10 30\n10 20\n", [10, 20, 30], [[0, 1, 1], [1, 0, 0], [1, 0, 0]]),
        ("a b 2\nb NA 3\n", ["NA", "a", "b"], [[0, 0, 3], [0, 0, 2], [3, 2, 0]]),
        ("w,to,from\n2,b,a\n5,a,b\n", ["a", "b"], [[0, 2], [5, 0]]),
        ("source,target\na,b\n", ["a", "b"], [[0, 1], [1, 0]]),
        ("from,to,rate\na,b,2\n", ["a", "b"], [[0, 2], [0, 0]]),
        ("1.10 1.1\n1.1 2\n", ["1.1", "1.10", "2"], [[0, 1, 1], [1, 0, 0], [1, 0, 0]]),
        ("a,b\nb,1\n1,2\n", list("12ab"), [[0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 1], [1, 0, 1, 0]]),
        ("id u v w\n0 0 1 .5\n1 0 1 .25\n2 1 1 4\n", [0, 1], [[0, 0.75], [0.75, 4]]),
        (f"{2**60} {2**60 + 1}\n", [2**60, 2**60 + 1], [[0, 1], [1, 0]]),
    ],
)
def test_edge_lists(write, text, labels, weights):
    edges = read_edges(write("edges.txt", text))
    assert edges.row_labels.tolist() == labels and edges.values.toarray().tolist() == weights


def test_an_unknown_header_of_names_is_asked_about(write):
    path = write("edges.csv", "gene_a,gene_b\np53,mdm2\nmdm2,arf\n")
    with pytest.raises(InputError, match="--header or --no-header"):
        read_edges(path)
    assert read_edges(path, header=True).row_labels.tolist() == ["arf", "mdm2", "p53"]


def test_triplets(write):
    named = read_matrix(write("t.csv", "value,col,row\n5,3,1\n7,1,2\n"), format="triplets")
    assert named.values.toarray().tolist() == [[0, 0, 5], [7, 0, 0]]
    matrix = read_matrix(write("t.sparse.gz", "1\t3\t5\n2\t1\t7\n"))
    assert (
        matrix.values.toarray().tolist() == [[0, 0, 5], [7, 0, 0]] and "from 1" in matrix.notes[0]
    )


PIECES = ["0", "1", "2", ".5", "-", "e", "a", "nan", '"', "#", "é", *",,;\t  \n\n\n"]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=24), st.sampled_from([".csv", ".graph"]))
def test_any_text_gives_a_result_or_an_input_error(tmp_path_factory, pieces, ending):
    path = tmp_path_factory.getbasetemp() / f"any{ending}"
    path.write_text("".join(pieces), encoding="utf-8")
    for read in (read_matrix, read_edges, read_chain):
        try:
            assert read(path) is not None
        except InputError as error:
            assert str(error)
