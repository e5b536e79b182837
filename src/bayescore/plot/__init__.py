"""Pictures of models and draws, on matplotlib.

Each function draws on ``ax``, or on a new pyplot figure, and returns the axes. None shows the
figure or changes matplotlib's settings.
"""

from bayescore.plot._calibration import calibration
from bayescore.plot._draws import pairs, ranks, traces
from bayescore.plot._ellipses import ellipses
from bayescore.plot._evidence import evidence
from bayescore.plot._frequency import frequency_posterior
from bayescore.plot._predictive import predictive
from bayescore.plot._rejection import error_reject
from bayescore.plot._states import states

__all__ = [
    "calibration",
    "ellipses",
    "error_reject",
    "evidence",
    "frequency_posterior",
    "pairs",
    "predictive",
    "ranks",
    "states",
    "traces",
]
