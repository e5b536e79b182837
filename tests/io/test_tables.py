"""Text tables as people save them."""

import bz2
import gzip
import io
import lzma
import sys

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bayescore.io import read_table
from bayescore.io._tables import ReadOptions, open_source, spool

pytestmark = pytest.mark.usefixtures("_block_sizes")

CLEAN = "größe,y\n1234.5,-2\n0.25,3e2\n"
VALUES = [[1234.5, 0.25], [-2, 300]]
PACKED = {
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bz2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.filterwarnings("ignore:.*has empty rows")
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        *PACKED.values(),
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("y\n", "y,\n"),
        CLEAN.replace("2\n", "2,\n"),
        CLEAN.replace("\n", '\n\n,\n  \n"",""\n'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",y", ",  Y "),
        CLEAN.replace("größe", '"größe\n"'),
        "Survey of 2020\n\n" + CLEAN,
        "Survey,\n,\n" + CLEAN,
        "sep=;\ngröße;y\n1.234,5;-2\n0,25;3e2\n",
        "Sizes, by year\ngröße;y\n1 234,5;-2,0\n,25;300,0\n",
        'größe,y\n"1,234.5",−2\n .25 ,+300\n',
        '"größe", "y"\n "1,234.5", "-2"\n"0.25",  "300" \n',
        "größe,y\n1'234.5,-2\n0.25,300\n",
    ],
    ids=lambda content: ascii(content[:25]),
)
def test_a_table_reads_the_same_however_it_was_saved(content, read):
    for columns in (None, ["Größe", "y"]):
        assert_array_equal(read(content, columns=columns), VALUES)


def test_compressed_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PACKED["zstd"])))
    table = read_table("-")
    assert_array_equal(table["y"], VALUES[1])
    assert table.place(1) == "standard input, line 3"


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("x;y\n1,234;2\n", "line 2, column 'x'.*decimal=','", {"decimal": ","}, [[1.234], [2]]),
        ("x;y\n1.234;2\n", "line 2, column 'x'.*decimal=", {"thousands": "."}, [[1234], [2]]),
        ('x\n1\n"1,234"\n', "line 3, column 'x'.*decimal='.'", {"decimal": "."}, [[1, 1234]]),
        ("1,2\n3,4\n", "starts with numbers.*header_line=0", {"header_line": 0}, [[1, 3], [2, 4]]),
        ("1,2\n3,4\n", "header_line=1", {"header_line": 1}, [[3], [4]]),
        ("a,1\nb,2\n", "starts with numbers", {"header_line": 0}, [[0, 1], [1, 2]]),
        ("x\n1\nn.d.\n", r"line 3.*missing=\['n.d.'\]", {"missing": "n.d."}, [[1, np.nan]]),
        ("x\nn.d.\n1\n", r"line 2.*line 3.*missing=\['n.d.", {"missing": "n.d."}, [[np.nan, 1]]),
        ("x\n2\n3+\n1\n", r"categorical=\['x'\]", {"categorical": "X"}, [[1, 2, 0]]),
        (",x\n0,5\n", r"column 1 has no name.*exclude=\[''\]", {"exclude": ""}, [[5]]),
        ("x,\n5,\n6,a\n", "line 3: column 2 has no name", {"exclude": ""}, [[5, 6]]),
        ('w\tt\n"\tP\na\tD\n"\tP\n', "line 2.*'none'", {"quote": "none"}, [[0, 1, 0], [1, 0, 1]]),
        (
            "who\nDoe, J\nAy, B\n",
            "line 2.*header_line=1",
            {"header_line": 1, "delimiter": "|"},
            [[1, 0]],
        ),
        ("Tags\nw,t\nb,N\na,V\n", "header_line=2", {"header_line": 2}, [[1, 0], [0, 1]]),
        ("a,b\nc,a\na,b\n", "line 3: the header comes again", {"header_line": 1}, [[1, 0], [0, 1]]),
        ("t\n02/1970\n", "line 2.*date_format=", {"date_format": "%m/%Y"}, [[31]]),
        ('n,t\n1,"a\nb,c"\n', "line 2.*quote='\"'", {"quote": '"'}, [[1], [0]]),
    ],
)
def test_a_doubt_is_settled_by_the_option_named(content, message, options, expected, read):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert_array_equal(read(content, **options), expected)


def test_the_shell_is_told_of_flags(saved):
    source = open_source(saved("x;y\n1,234;2\n"), ReadOptions(flags=True))
    with source, pytest.raises(ValueError, match=r"Give --decimal \. or --decimal ,"):
        spool(source, ["x"])


def test_a_flag_with_a_comma_is_spelled_as_one_value():
    assert ReadOptions(flags=True).spell("missing", "-9,9") == """--missing '"-9,9"'"""


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress])
def test_every_stream_of_a_compressed_file_is_read_or_refused(pack, read):
    first, second = pack(b"x\n1\n"), pack(b"2\n")
    assert_array_equal(read(first + b"\0" * 4 + second), [[1, 2]])
    with pytest.raises(ValueError, match="damaged"):
        read(first + second[:8] + b"spoilt" + second[14:])


def test_a_last_row_of_totals_gets_a_warning(read):
    with pytest.warns(UserWarning, match="line 4: the last row begins with 'Total'"):
        read("shop;x\na;1\nb;2\nTotal:;3\n\n", columns=["x"])
    assert_array_equal(read("shop,x\nTotal,1\nSumatra,2\n", columns=["x"]), [[1, 2]])


def test_spaces_inside_a_quoted_cell_are_kept(saved):
    table = read_table(saved('x, t\n1, "a, ""b"",\n ""c"""\n'))
    assert table["t"][:].tolist() == ['a, "b",\n "c"']


def test_a_late_number_shows_the_mark_of_the_earlier_ones(read):
    assert_array_equal(read("x;y\n1,234;1\n1.234;2\n7;0,5\n")[0], [1.234, 1234, 7])
    assert_array_equal(read("x;y\n1,234;1\n1.234;2\n7;0.5\n")[0], [1234, 1.234, 7])
    assert_array_equal(read("x,y\n1.234,1\n2.500,2\n")[0], [1.234, 2.5])


def test_floats_are_read_to_the_last_bit(read):
    values = np.random.default_rng(0).normal(size=40) * 10.0 ** np.arange(-200, 200, 10)
    text = "x\n" + "\n".join(map(repr, values.tolist()))
    assert_array_equal(read(text), [values])
    assert_array_equal(read(text.replace(".", ",")), [values])


def test_windows_1252_may_first_show_late(saved):
    table = read_table(saved("town\nBern\nZürich\n".encode("cp1252")))
    assert table.schema["town"]["categories"] == ["Bern", "Zürich"]
    table = read_table(saved("town\nОмск\n".encode("cp1251")), encoding="cp1251")
    assert table.schema["town"]["categories"] == ["Омск"]


def test_rows_know_their_lines(saved):
    content = 'Title\nx,note\n1,"two\nlines"\n\n2,5" disk\n3,"a ""b""\n\nc"\n4,d\n\n'
    with pytest.warns(UserWarning, match="empty rows, first on line 5"):
        table = read_table(saved(content))
    assert [table.place(row).split()[-1] for row in range(4)] == ["3", "6", "7", "10"]
    assert table.schema["note"]["categories"] == ['5" disk', 'a "b"\n\nc', "d", "two\nlines"]


def test_empty_rows_may_be_missing_values_or_divide_sequences(read, saved):
    content = "x,y\n1,2\n,\n\n3,4\n5,6\n"
    assert_array_equal(read(content, keep_empty_rows=True)[0], [1, np.nan, np.nan, 3, 5])
    table = read_table(saved(content), split_at_empty_rows=True)
    assert (table.columns, table.lengths.tolist()) == (("x", "y"), [1, 2])
    assert table.sequence_ids.to_pylist() == [1, 2]


def test_a_row_is_not_empty_for_missing_the_columns_in_use(read):
    assert_array_equal(read("x,y\n1,2\n,3\n", columns=["x"]), [[1, np.nan]])
    assert_array_equal(read('x\n1\n""\n2\n\n'), [[1, np.nan, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("x,y\n1,2\n\n3,4,5\n", "line 4: 3 cells"),
        ("x,y\n1,2\n3\n", "line 3: 1 cell"),
        ("x,y\na,1,2\nb,3,4\n", "line 2: 3 cells"),
        ("x,y\n1,2\nten,4\n", "line 3, column 'x': 'ten' is not"),
        ("x,y\n1,2\nx,y\n", "line 3: the header comes again"),
        ("x,y\n1e999,2\n", "not a finite number"),
        ("x,y\n1,2\nnan(1),2\n", "not a finite number"),
        ("x,y\n$1.50,2\n", "not a plain number"),
        ("x,y\n5 kg,2\n", "not a plain number"),
        ("x,y\n2024-01-01 10:00 CET,2\n", "not a date of a known form"),
        ("x;y\n12 %;2\n", "not a plain number"),
        ("x;y\n0,5;2\n1.25;2\n", "line 3.*decimal mark"),
        ('x,y\n1,2\n3,"a\n4,b\n', "line 3: a quotation mark is never closed"),
        ('x,y\n1,"a\n2,b\n3,"c\n', "line 2: a quotation mark would take in"),
        (b"x\0\0\0", "not a text table"),
        (b"PK\x03\x04\0", "workbook"),
        (CLEAN.encode("utf-16")[:-1], "not utf-16 text"),
        *((data[:-12], f"damaged {codec}") for codec, data in PACKED.items()),
    ],
)
def test_bad_tables_are_refused_with_the_place(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_an_absent_column_is_refused_with_those_there_are(read):
    with pytest.raises(ValueError, match="no columns named 'y'; it has 'x', 'z'"):
        read("x,z\n1,2\n", columns=["y"])


def test_limits_on_a_line_and_on_columns(read):
    assert_array_equal(read("x,y\n1," + "a" * (2**20 - 2), columns=["x"]), [[1]])
    with pytest.raises(ValueError, match="line 3: the row is longer than the limit"):
        read("x,y\n1,a\n1," + "a" * (2**20 - 1), columns=["x"])
    with pytest.raises(ValueError, match="20,001 columns; the limit is 20,000"):
        read(",".join(f"c{i}" for i in range(20_001)) + "\n")


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"encoding": "rot13"},
        {"header_line": -1},
        {"date_format": "DD/MM/YYYY"},
        {"quote": "'"},
    ],
)
def test_bad_options_are_named(options, read):
    with pytest.raises(ValueError, match=f"{list(options)[-1]}= must be"):
        read(CLEAN, **options)
