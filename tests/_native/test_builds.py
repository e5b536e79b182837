import os
import subprocess
import sys
from pathlib import Path

import pytest

from bayescore import _native

TESTS = Path(__file__).parents[1]


def run(build, *arguments):
    environment = os.environ | {"BAYESCORE_SIMD": build}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("build", _native.AVAILABLE_BUILDS)
def test_the_environment_picks_the_build(build):
    code = (
        "import bayescore as b; from bayescore._native import dense; b.show_config(); print(dense)"
    )
    output = run(build, "-c", code).stdout
    assert f"native build  {build} " in output
    assert f"{os.sep}{build}{os.sep}dense" in output


def test_an_unknown_build_is_refused():
    assert (
        "BAYESCORE_SIMD='neon9' cannot run" in run("neon9", "-c", "import bayescore.linalg").stderr
    )


@pytest.mark.skipif(_native.BUILD == "baseline", reason="this run is on the baseline already")
def test_the_baseline_build_passes_the_numerical_tests():
    subjects = (TESTS / "_native/numerical.txt").read_text()
    paths = (str(TESTS / name) for name in subjects.split())
    result = run("baseline", "-m", "pytest", "-q", "-n0", *paths)
    assert result.returncode == 0, result.stdout
