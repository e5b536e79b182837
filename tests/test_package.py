import subprocess
import sys

import pytest

import bayescore


def test_import_and_help_do_not_load_scikit_learn():
    code = """
import sys, bayescore, bayescore.linalg, bayescore.distributions, bayescore.inference, bayescore.cli
import bayescore.mcmc, bayescore.evidence, bayescore.decision
try:
    bayescore.cli.main(["--help"])
except SystemExit:
    sys.exit("sklearn" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "predict" in result.stdout


def test_every_public_name_resolves():
    for name in bayescore.__all__:
        member = getattr(bayescore, name)
        assert all(hasattr(member, inner) for inner in getattr(member, "__all__", ()))
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = bayescore.nothing
