import numpy as np

from bayescore._core.stored import as_stored
from bayescore._core.workers import blocks
from bayescore.inference._views import survey
from stored_cases import mapped


def test_a_survey_merges_in_one_order_wherever_the_rows_are(tmp_path):
    values, pieces = np.zeros((640, 1)), blocks(640, 10)
    orders = [
        survey(rows, lambda part: str(part.start), "({} {})".format, pieces)
        for rows in (values, as_stored(mapped(tmp_path, values)))
    ]
    assert orders[0] == orders[1]
    assert "(((40 50) 60) 70)" in orders[0]
