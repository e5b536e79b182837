"""The switch that shrinks every workload, so that the whole suite can be tried quickly."""

import os

SMALL = os.environ.get("BAYESCORE_BENCH_SMALL") == "1"


def size(full, small):
    """The second value if BAYESCORE_BENCH_SMALL=1. Its times say nothing of speed."""
    return small if SMALL else full
