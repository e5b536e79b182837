import gzip

import pytest
from numpy.testing import assert_array_equal

from bayescore.io._numbers import read_numbers
from bayescore.io._table import TextTable

CLEAN = "größe,y\n1234.5,-2\n0.25,3e2\n"


def read(tmp_path, content, decimal=None):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    table = TextTable(str(tmp_path / "t.csv"), "y")
    target = table.position("y")
    return read_numbers(table, [*table.others([target]), target], decimal)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        gzip.compress(CLEAN.encode(), mtime=0),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,\n  \n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",y", ",  Y "),
        "Survey of 2020\n\n" + CLEAN,
        "x;y\n1.234,5;-2\n0,25;3e2\n",
        'x,y\n"1,234.5",−2\n .25 ,+300\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content, tmp_path):
    assert_array_equal(read(tmp_path, content), [[1234.5, 0.25], [-2, 300]])


def test_an_ambiguous_mark_is_settled_by_the_option(tmp_path):
    content = "x;y\n1,234;2\n"
    with pytest.raises(ValueError, match=r"line 2, column 'x'.*--decimal"):
        read(tmp_path, content)
    assert [read(tmp_path, content, mark)[0][0] for mark in ".,"] == [1234, 1.234]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "starts with numbers"),
        ("x,z\n1,2\n", "no columns named 'y'; it has 'x', 'z'"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        (",x,y\n0,1,2\n", "column 1 has no name"),
        ("title\nx,y\n1,2\n\n  \n3,NA\n", "line 6, column 'y': the value is missing"),
        ("x,y\n1,2\n\n3,4,5\n", "line 4: 3 cells"),
        ("x,y\n1,2\nten,4\n", "line 3, column 'x': 'ten' is not"),
        ("x,y\n1e999,2\n", "not a finite number"),
        ("x;y\n0,5;2\n1.25;2\n", "line 3.*decimal mark"),
        (b"PAR1\0\0\0", "not a text table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged gzip"),
    ],
)
def test_bad_tables_are_refused_with_the_place(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)
