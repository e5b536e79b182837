"""Parquet, npy and FASTA, and the scratch file that a table lives in."""

import datetime
import decimal
import gc
import gzip
import io
import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from bayescore.io import read_table
from bayescore.io._tables import open_source, read_blocks, scratch, text

NAN = np.nan
sizes = pytest.mark.usefixtures("_block_sizes")


def loaded(table):
    return np.asarray(table.codes(table.columns))


@sizes
def test_parquet_gives_the_bits_and_the_schema_of_csv(tmp_path):
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.1, NAN, rng.normal(size=n)),
            "count": pd.array([None, *range(n - 1)], "Int32"),
            "word": rng.choice(["b", "a", None], n),
            "level": pd.Categorical(rng.choice(["low", "high"], n), ["low", "unused", "high"]),
            "flag": rng.random(n) < 0.5,
            "time": pd.date_range("2024-01-01", periods=n, freq="1234567ms", tz="Asia/Tokyo"),
            "day": datetime.date(1960, 5, 6),
            "price": decimal.Decimal("19.99"),
        },
        index=rng.permutation(n),
    )
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=70)
    frame.to_csv(tmp_path / "t.csv", index=False)
    ours, theirs = read_table(tmp_path / "t.parquet"), read_table(tmp_path / "t.csv")
    assert (ours.columns, ours.schema) == (tuple(frame), theirs.schema)
    assert_array_equal(loaded(ours), loaded(theirs))
    assert_array_equal(ours["x"], frame["x"])
    assert ours.place(-1).endswith("t.parquet, row 300")


def test_a_date_may_stand_for_missing_in_parquet(tmp_path):
    dates = [datetime.date(9999, 12, 31), datetime.date(1970, 1, 3)]
    pq.write_table(pa.table({"t": dates}), path := tmp_path / "t.parquet")
    assert_array_equal(read_table(path, missing=["9999-12-31", "n.d."])["t"], [NAN, 2])


def test_a_folder_is_read_in_natural_order_with_its_partitions(tmp_path):
    for i, name in enumerate(["y=9/c=a%20b/p-2", "y=9/c=a%20b/p-10", "y=10/c=z/p-1"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [i, i] if i else [None, None]}), tmp_path / name)
    for name in ("_SUCCESS", ".p-1.crc"):
        (tmp_path / name).touch()
    table = read_table(tmp_path)
    assert_array_equal(loaded(table)[::2], [[NAN, 9, 0], [1, 9, 0], [2, 10, 1]])
    assert table.schema["c"]["categories"] == ["a b", "z"]
    assert table.place(3).endswith("p-10, row 2")
    assert read_table(tmp_path, columns=["y"], sequence="c").lengths.tolist() == [4, 2]


@pytest.mark.parametrize(
    ("second", "message"),
    [({"x": ["a"]}, "'x' is string.*int64"), ({"x": [1], "z": [1]}, "'z' is int64.*absent")],
)
def test_the_files_of_a_folder_must_agree(second, message, tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(second), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=f"b.parquet: column {message}"):
        read_table(tmp_path)


def test_parquet_ids_keep_their_type_even_from_a_pipe(monkeypatch):
    ids = pa.array([2**63 + 1, None], pa.uint64())
    pq.write_table(pa.table({"id": ids, "x": [1, 2]}), file := io.BytesIO())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.getvalue())))
    with open_source("-") as source:
        assert next(read_blocks(source, ["x"], keep=["id"])).kept["id"] == ids


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, np.inf], "row 2, column 'x': 'inf' is not"), ([[1]], "type list"), ([], "no rows")],
)
def test_bad_parquet_is_refused(values, message, tmp_path, read):
    pq.write_table(pa.table({"x": values}), path := tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=message):
        read_table(path)
    with pytest.raises(ValueError, match="damaged"):
        read(path.read_bytes()[:-5])


@sizes
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), (">f4", "F"), ("i2", "C")])
def test_npy_is_read_where_it_lies(dtype, order, tmp_path):
    array = np.arange(300).reshape(100, 3).astype(dtype, order)
    np.save(tmp_path / "t.npy", array)
    table = read_table(tmp_path / "t.npy", scratch=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["t.npy"]
    assert_array_equal(table[["x2", "x0"]], array[:, [2, 0]])
    assert_array_equal(pickle.loads(pickle.dumps(table["x1"])), array[:, 1])
    coded = read_table(tmp_path / "t.npy", categorical=["x0"], missing=[1])
    assert_array_equal(coded.codes(["x0", "x1"])[:2], [[0, NAN], [1, 4]])


def test_npy_types_that_arrow_lacks(read):
    rows = np.array([("1970-02", "1970-01-01T06:00", 1.5)], "M8[M],M8[m],g")
    np.save(file := io.BytesIO(), rows)
    assert_array_equal(read(file.getvalue()), [[31], [0.25], [1.5]])


def test_npy_records_and_compressed_npy(read):
    np.save(file := io.BytesIO(), np.array([(1.5, "b"), (2, "a")], [("x", "f4"), ("c", "U1")]))
    assert_array_equal(read(gzip.compress(file.getvalue())), [[1.5, 2], [1, 0]])


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.ones((2, 2, 2)), "shape"), ([1j], "real numbers"), ([{}], "no array of numbers")],
)
def test_npy_that_is_no_table_is_refused(array, message, read):
    np.save(file := io.BytesIO(), array)
    with pytest.raises(ValueError, match=message):
        read(file.getvalue())


@sizes
def test_fasta_records_are_sequences(saved):
    content = ";remark\n>one first, of two\r\nTGca\n\nNn A\n>two\nGG"
    table = read_table(saved(gzip.compress(content.encode()), "t.fa.gz"))
    assert table.schema["symbol"]["categories"] == ["A", "C", "G", "T"]
    assert_array_equal(table.codes("symbol"), [3, 2, 1, 0, NAN, NAN, 0, 2, 2])
    assert (table.lengths.tolist(), table.sequence_ids.to_pylist()) == ([7, 2], ["one", "two"])
    assert [table.place(row)[-1] for row in range(9)] == list("333355577")


def test_n_is_a_letter_of_proteins(saved, read):
    with pytest.raises(ValueError, match=r"line 2: 'L' is not a nucleotide.*not_missing=\['N'\]"):
        read(">p\nMNL\n")
    schema = read_table(saved(">p\nMNL\n"), not_missing=["N"]).schema
    assert_array_equal(read(">q\nNL\n", schema=schema), [[2, 0]])


@sizes
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (">a\nAC\nA7\n", "line 3: '7' is not a letter"),
        (">a\n>b\nAC\n", "line 1: the record 'a' has no letters"),
        (">a\nAC\n>b\n", "line 3: the record 'b' has no letters"),
        (">a\nAC\n>a\nAC\n", "line 3: each record needs a name of its own"),
    ],
)
def test_bad_fasta_is_refused_with_the_line(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_the_scratch_file_lasts_as_long_as_it_is_used(saved, tmp_path):
    def files():
        gc.collect(0)
        return list(tmp_path.glob("*.scratch"))

    with read_table(saved("x\n1\n2\n"), scratch=tmp_path) as table:
        assert len(files()) == 1
    assert not files()
    with pytest.raises(ValueError, match="is closed"):
        table["x"]
    x = read_table(saved("x\n1\n2\n"), scratch=tmp_path)["x"]
    assert_array_equal(pickle.loads(pickle.dumps(x)), [1, 2])
    del x
    assert not files()
    with pytest.raises(ValueError, match="ten"):
        read_table(saved("x\n1\nten\n"), scratch=tmp_path)
    assert not files()


def test_what_a_killed_job_left_is_removed_and_a_live_table_is_not(saved, tmp_path):
    live = read_table(saved("x\n1\n"), scratch=tmp_path)
    (path,) = tmp_path.glob("*.scratch")
    left = saved("rows", path.name.replace(".scratch", "x.scratch"))
    read_table(saved("x\n2\n"), scratch=tmp_path).close()
    assert (left.exists(), path.exists(), len(live)) == (False, True, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_names_the_option(saved, tmp_path, monkeypatch):
    def full(handle, *arguments, **options):
        open(handle).close()
        return open("/dev/full", *arguments, **options)

    monkeypatch.setattr(scratch, "open", full, raising=False)
    with pytest.raises(OSError, match=r"No space left.*scratch="):
        read_table(saved("x\n1\n"), scratch=tmp_path)
    assert not list(tmp_path.glob("*.scratch"))


def test_memory_does_not_grow_with_the_rows(saved, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 2**15)
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 2**14)
    peaks = []
    for n in (10, 50_000, 500_000):
        path = saved("id,x,c\n" + "a,0.5,b\n" * n)
        tracemalloc.start()
        assert read_table(path, sequence="id").lengths.tolist() == [n]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # One byte a row would show.
    assert peaks[2] < peaks[1] + 400_000


def test_an_odd_cell_a_million_rows_in_is_refused(read):
    with pytest.raises(ValueError, match="line 1000002, column 'x': '3 kg' is not"):
        read("x,y\n" + "1,2\n" * 10**6 + "3 kg,4\n")
