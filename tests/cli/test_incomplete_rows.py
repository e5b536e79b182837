"""--drop-incomplete gives what a file without those rows gives."""

import numpy as np
import pandas as pd
import pytest

from cli_cases import facts, frame, refusal, run, succeed

pytestmark = pytest.mark.filterwarnings("always:Left out")
FIT = "--target y --columns a,colour --id key --output m.bayes"


@pytest.fixture
def gappy(rows):
    rows.loc[[2, 40], "a"] = np.nan
    rows.loc[2, "colour"] = "only here"
    rows.loc[5, "colour"] = None
    rows.loc[7, "y"] = np.nan
    rows.loc[9, "b"] = np.nan  # which no model reads
    rows.to_csv("gaps.csv", index=False)
    rows.to_parquet("gaps.parquet")
    rows.drop([2, 5, 7, 40]).to_csv("whole.csv", index=False)
    return rows


@pytest.mark.parametrize("name", ["gaps.csv", "gaps.parquet"])
def test_a_fit_and_its_score_are_those_of_the_complete_rows(gappy, name):
    assert "give --drop-incomplete" in refusal(f"fit linear {name} {FIT}")
    status, _, warning = run(f"fit linear {name} {FIT} --drop-incomplete")
    assert status == 0
    assert f"Left out 4 incomplete rows, the first at {name}" in warning
    found = facts("show m.bayes")
    succeed(f"fit linear whole.csv {FIT}")
    assert found == facts("show m.bayes")
    score = facts(f"score m.bayes {name} --drop-incomplete")
    assert score == facts("score m.bayes whole.csv")


def test_predictions_keep_their_ids_and_need_no_target(gappy):
    succeed(f"fit linear whole.csv {FIT}")
    gappy.drop([2, 5, 40]).to_csv("inputs.csv", index=False)
    found = frame("predict m.bayes gaps.csv --drop-incomplete")
    pd.testing.assert_frame_equal(found, frame("predict m.bayes inputs.csv"))
    assert len(found) == 57
    gappy.assign(a=1.0).to_csv("inputs.csv", index=False)
    assert "line 4, column 'colour'" in refusal("predict m.bayes inputs.csv --drop-incomplete")


def test_a_mapped_array_loses_its_rows_too(gappy):
    np.save("gaps.npy", gappy[["a", "y"]].to_numpy())
    assert facts("fit linear gaps.npy --target x1 --drop-incomplete --output m.bayes")["rows"] == 57


def test_gaps_that_a_model_integrates_out_are_kept(gappy):
    line = "fit gaussian-mixture gaps.csv --columns a,y --drop-incomplete --output m.bayes"
    assert facts(line)["rows"] == 60


def test_sequences_and_tables_without_a_whole_row_are_refused(gappy):
    succeed("fit gaussian-hmm t.csv --columns a --output h.bayes")
    assert "not for sequences" in refusal("predict h.bayes gaps.csv --drop-incomplete")
    gappy.loc[[2, 7]].to_csv("none.csv", index=False)
    assert "none is left" in refusal(f"fit linear none.csv {FIT} --drop-incomplete")
