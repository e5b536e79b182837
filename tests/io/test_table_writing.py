import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from bayescore.io import read_table
from bayescore.io._tables import write_blocks


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "csv.bz2", "csv.xz", "csv.zst", "parquet"])
def test_floats_come_back_to_the_last_bit(suffix, tmp_path):
    values = np.random.default_rng(0).normal(size=60) * 10.0 ** np.arange(-300, 300, 10)
    values[:3] = 5e-324, np.nan, 1
    with write_blocks(path := tmp_path / f"t.{suffix}") as write:
        for rows in np.split(np.arange(60), [0, 25]):
            write({"row": rows, "x": values[rows]})
    assert_array_equal(read_table(path)[["row", "x"]], np.c_[np.arange(60), values])
    if suffix == "tsv.gz":
        assert_array_equal(np.loadtxt(path, delimiter="\t", skiprows=1)[:, 1], values)


def test_floats_are_written_as_python_writes_them(capsys):
    values = np.outer([1, -1.25, np.pi], 10.0 ** np.arange(-25, 25)).ravel()
    values = [*values.tolist(), 0.0, -0.0, 999_999_999.0, np.nan, np.inf]
    with write_blocks(None) as write:
        write({"x": np.array(values)})
    assert capsys.readouterr().out.split() == ["x", *map(repr, values)]


def test_text_stays_text_in_a_spreadsheet(capsys):
    formulas = ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\t=1", '=HYPERLINK("a",\n"b")']
    plain = ["007", "-5", "a,b", "a;=1", 'a "b"', "é", ""]
    with write_blocks(None) as write:
        write({"=name": np.array(formulas + plain)})
    output = capsys.readouterr().out
    rows = [row for (row,) in csv.reader(output.splitlines(keepends=True))]
    assert rows == ["'=name", *("'" + text for text in formulas), *plain]
    assert '"a;=1"' in output


def test_parquet_keeps_types_and_text_as_they_are(tmp_path):
    block = {"id": pa.array([2**63 + 1], pa.uint64()), "=t": pa.array(["=1"]).dictionary_encode()}
    with write_blocks(tmp_path / "t.parquet") as write:
        write(block)
    assert pq.read_table(tmp_path / "t.parquet") == pa.table(block)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_a_failure_leaves_the_earlier_file(name, saved, tmp_path):
    def fail():
        with write_blocks(path) as write:
            write({"x": np.ones(3)})
            raise KeyboardInterrupt

    path = saved("earlier", name)
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_a_failed_parquet_stream_does_not_pass_for_a_whole_one(capsysbinary):
    def fail():
        with write_blocks(None, "parquet") as write:
            write({"x": np.ones(3)})
            write({"x": ["a"]})

    with pytest.raises(pa.ArrowInvalid):
        fail()
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(pa.py_buffer(capsysbinary.readouterr().out))
