"""Small real data sets that ship with the package."""

from importlib.resources import files

import numpy as np

from bayescore._core.arrays import Matrix, Vector

__all__ = ["load_co2"]


def load_co2() -> tuple[Matrix, Vector]:
    """Return the time in years, as one column, and the weekly CO₂ at Mauna Loa in ppm.

    There are 2,225 weeks from 1958 to 2001; weeks without a reading are absent. The data are in
    the public domain. They are C. D. Keeling and T. P. Whorf's (2004; Carbon Dioxide Information
    Analysis Center, Oak Ridge National Laboratory), as distributed with statsmodels.
    """
    with files(__name__).joinpath("co2.csv").open() as stream:
        table = np.loadtxt(stream, dtype="M8[D],f8", delimiter=",", skiprows=1)
    years = 1970 + table["f0"].astype(np.float64) / 365.2425
    return years[:, None], table["f1"].copy()
