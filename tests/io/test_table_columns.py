"""Missing values, categories, dates and sequences."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayescore.io import read_table
from bayescore.io._tables import open_source, read_blocks, spool
from bayescore.linear import BayesianLogisticRegression

pytestmark = pytest.mark.usefixtures("_block_sizes")
NAN = np.nan


def test_missing_values_in_their_usual_spellings(saved):
    spellings = ["NA", "", " ", "n/a", "#N/A", "NaN", "NULL", "None", "-", ".", "?", r"\N", "<NA>"]
    table = read_table(saved("title\nx,y\n" + "".join(f"{s},1\n" for s in spellings) + "5,1\n"))
    assert_array_equal(table["x"], [NAN] * len(spellings) + [5])
    table.require_complete(["y"])
    with pytest.raises(ValueError, match=r"line 3, column 'x': the value is missing \('NA'\)"):
        table.require_complete(["y", "x"])


def test_a_code_for_missing_is_kept_in_the_schema(saved, read):
    schema = read_table(saved("x\n1\n-999\n"), missing=np.int64(-999)).schema
    assert_array_equal(read("x\n-999.0\n2\n", schema=schema), [[NAN, 2]])


@pytest.mark.parametrize("code", ["-99,9", -99.9])
def test_a_code_for_missing_holds_among_decimal_commas(code, read):
    assert_array_equal(read("x\n-99,9\n1,5\n-99,90\n", missing=[code]), [[NAN, 1.5, NAN]])


def test_taking_infinity_for_missing_excuses_no_other_text(read):
    assert_array_equal(read("x\n1\nInf\n", missing="inf"), [[1, NAN]])
    with pytest.raises(ValueError, match="'ten' is not"):
        read("x\n1\nten\n", missing="inf")


def test_categories_do_not_depend_on_the_order_of_rows(saved):
    for cells in list(permutations(["none", "mild", "NA", " severe"]))[::5]:
        table = read_table(saved("pain\n" + "\n".join(cells)))
        assert table.schema["pain"]["categories"] == ["mild", "none", "severe"]
        codes = {"mild": 0, "none": 1, " severe": 2, "NA": NAN}
        assert_array_equal(table.codes("pain"), [codes[cell] for cell in cells])


def test_categories_are_text_until_numbers_are_asked_for(saved):
    path = saved("x,y,z\n1,no,b\n2,no,\n3,yes,a\n2,yes,a\n")
    table, frame = read_table(path), pd.read_csv(path)
    assert_array_equal(table["y"][[3, 0]], ["yes", "no"])
    assert pd.Series(np.asarray(table["z"])).equals(frame["z"].astype(object).infer_objects())
    ours = BayesianLogisticRegression().fit(table[["x"]], table["y"])
    theirs = BayesianLogisticRegression().fit(frame[["x"]], frame["y"])
    assert ours.classes_.tolist() == ["no", "yes"]
    assert_allclose(ours.predict_proba(table[["x"]]), theirs.predict_proba(frame[["x"]]))
    with pytest.raises(ValueError, match=r"'y' holds categories.*indicators.*codes"):
        table[["x", "y"]]


def test_categories_that_look_like_something_else(read):
    assert_array_equal(read("region\nNA\nEU\n", not_missing=["NA"]), [[1, 0]])
    assert_array_equal(read("shop\n10\n9\n007\n", categorical=["shop"]), [[2, 1, 0]])
    assert_array_equal(read("paid\nTRUE\nFalse\ntrue\n"), [[1, 0, 1]])
    assert_array_equal(read("town\nLa Paz\nLa\u00a0Paz\n"), [[0, 0]])
    assert_array_equal(read("shop\nMarket 12\nMay\n"), [[0, 1]])


def test_indicators_match_pandas(saved):
    path = saved("c,x\nred,1\nblue,2\n,3\ngreen,4\nred,5\n")
    for drop_first in (False, True):
        expected = pd.get_dummies(pd.read_csv(path), prefix_sep="=", drop_first=drop_first)
        expected = expected.astype(float)
        expected.iloc[2, 1:] = NAN
        X = read_table(path).indicators(["x", "c"], drop_first=drop_first)
        assert X.columns == tuple(expected)
        assert_array_equal(X, expected)
        assert_array_equal(X[[4, 0]], expected.iloc[[4, 0]])


def test_a_schema_gives_new_rows_the_old_codes(saved, read):
    schema = read_table(saved("c,x,day\nred,1,2024-01-01\nblue,2,\n")).schema
    assert json.loads(json.dumps(schema)) == {
        "c": {"kind": "category", "categories": ["blue", "red"]},
        "x": {"kind": "number"},
        "day": {"kind": "date"},
    }
    assert_array_equal(read("id,Day,X,C\na,1970-01-03,7,red\n", schema=schema), [[1], [7], [2]])
    assert_array_equal(read("x,c\n7,red\n", schema=schema, exclude=["day", "C"]), [[7]])
    unseen = "c,x,day\nred,1,\npink,1,\n"
    with pytest.raises(ValueError, match=r"line 3, column 'c': 'pink' is not.*'blue', 'red'"):
        read(unseen, schema=schema)
    with pytest.raises(ValueError, match="column 'day': '45292' is not a date"):
        read("c,x,day\nred,1,45292\n", schema=schema)
    schema["c"]["unknown"] = "missing"
    assert_array_equal(read(unseen, schema=schema)[0], [1, NAN])
    with pytest.raises(ValueError, match="schema of column 'c' must"):
        read(unseen, schema={"c": {"kind": "category"}})


def test_a_whole_number_is_a_known_category_with_or_without_its_point(read):
    schema = {"c": {"kind": "category", "categories": ["1.0", "2", "10"]}}
    assert_array_equal(read("c\n2.0\n1\n10\n", schema=schema), [[1, 0, 2]])


def test_a_column_of_ids_is_no_column_of_categories(read, monkeypatch):
    monkeypatch.setattr("bayescore.io._tables.columns.MAX_CATEGORIES", 3)
    content = "id\na\nb\nc\nd\n"
    with pytest.raises(ValueError, match=r"line 5.*more than 3.*exclude=.*categorical=\['id'\]"):
        read(content)
    assert_array_equal(read(content, categorical=["id"]), [[0, 1, 2, 3]])


MOMENTS = pd.to_datetime(["2024-02-01 00:00:00", "2024-03-03 12:30:00", "1969-12-31 23:59:15"])
DAYS = ((MOMENTS - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y %H:%M:%S",
    ],
)
def test_dates_are_days_since_1970(form, read):
    values = read("t;x\n" + "".join(f"{text};1\n" for text in MOMENTS.strftime(form)))[0]
    assert_allclose(values, DAYS, rtol=0, atol=1e-11)
    assert_array_equal(values, read("t\n" + "\n".join(map(str, MOMENTS)))[0])


def test_time_zones_are_taken_off(read):
    content = "t\n1970-01-02T06:00+06:00\nNA\n1970-01-02\n1970-01-01 18:00 -0600\n"
    assert_array_equal(read(content), [[1, NAN, 1, 1]])


def test_the_order_of_day_and_month_is_never_guessed(read):
    content = "t\n01/01/1970\n01/02/1970 12:00\n"
    with pytest.raises(ValueError, match=r"line 3, column 't'.*date_format='%d/%m/%Y'"):
        read(content)
    assert_array_equal(read(content, date_format="%d/%m/%Y"), [[0, 31.5]])
    assert_array_equal(read(content, date_format="%m/%d/%Y"), [[0, 1.5]])
    assert_array_equal(read("t,x\n19700103,123411\n", date_format="%Y%m%d"), [[2], [123411]])
    with pytest.raises(ValueError, match="line 3, column 't'"):
        read("t\n01.02.2024\n13.02.2024\n", date_format="%m.%d.%Y")


@pytest.mark.parametrize(
    "cells", ["13/01/2024 01/13/2024", "2024-01-01 2023-02-29", "2024-01-01 1/2/24", "NA 1/2/24"]
)
def test_what_is_not_surely_a_date_is_refused(cells, read):
    with pytest.raises(ValueError, match=r"line 3, column 't'.*date_format"):
        read("t\n" + cells.replace(" ", "\n"))


def test_sequences_are_runs_of_an_id(saved):
    table = read_table(saved("id,x\n007,1\n007 ,2\n7,3\nb,4\nb,5\nb,6\n"), sequence="ID")
    assert (table.columns, table.lengths.tolist()) == (("x",), [2, 1, 3])
    assert table.sequence_ids.to_pylist() == ["007", "7", "b"]
    with pytest.raises(ValueError, match=r"line 4, column 'id': the id 'a' comes back.*line 2"):
        read_table(saved("id,x\na,1\nb,2\na,3\n"), sequence="id")
    with pytest.raises(ValueError, match="line 3, column 'id': the id is missing"):
        read_table(saved("id,x\na,1\n,2\n"), sequence="id")


def test_ids_pass_through_as_they_are_written(saved):
    ids = ["007", "NA", "9223372036854775809"]
    path = saved(
        "id;x\n" + "".join(f"{i};{x}\n" for i, x in zip(ids, ["1,250", 2, "0,5"], strict=True))
    )
    with open_source(path) as source:
        blocks = list(read_blocks(source, ["x"], keep=["ID"]))
    assert_array_equal(np.vstack([block.values for block in blocks]), [[1.25], [2], [0.5]])
    assert [i for block in blocks for i in block.kept["ID"].to_pylist()] == ids
    with open_source(path) as source:
        kept = list(spool(source, ["x"], keep=["id"]).kept_blocks())
    assert all(cells["id"].to_pylist() == ids[rows] for rows, cells in kept)
    assert kept[-1][0].stop == 3


@pytest.mark.parametrize(("cell", "message"), [("red", "not a finite"), ("NA", "is missing")])
def test_blocks_refuse_text_without_a_schema_and_gaps_where_asked(cell, message, saved):
    with open_source(saved(f"x\n{cell}\n")) as source, pytest.raises(ValueError, match=message):
        list(read_blocks(source, ["x"], complete=["x"]))


def test_many_times_on_one_day(read):
    content = "t\n13/01/1970 06:00\nNA\n13/01/1970 18:00\n"
    assert_array_equal(read(content), [[12.25, NAN, 12.75]])
    with pytest.raises(ValueError, match="line 5, column 't'"):
        read(content + "13/01/1970 25:00\n")
