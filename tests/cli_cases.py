"""A table that every model can be fitted to, and ways to run commands in this process."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pandas as pd

from bayescore.cli import main

LENGTHS = [30, 12, 18]


def table(seed=0):
    generator = np.random.default_rng(seed)
    n = sum(LENGTHS)
    regime = np.arange(n) // 6 % 2
    a, b, c = generator.normal(size=(3, n)) + 2 * regime
    return pd.DataFrame(
        {
            "key": [f"{row:04d}" for row in range(n)],
            "run": np.repeat(["first", "second", "third"], LENGTHS),
            "a": a,
            "b": b,
            "c": c,
            "y": a - b + 0.5 * generator.normal(size=n),
            "m": generator.poisson(2 + 4 * regime),
            "n": generator.poisson(5 - 3 * regime),
            "p": generator.binomial(1, 0.2 + 0.6 * regime),
            "q": generator.binomial(1, 0.7 - 0.4 * regime),
            "colour": generator.choice(["red", "green", "blue"], n),
            "label": np.where(a + generator.normal(size=n) > 1, "yes", "no"),
            "w": 1 + np.arange(n) % 3,
        }
    )


def run(line):
    """The status, standard output and standard error of a command."""
    output, error = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(output), redirect_stderr(error):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
    output.flush()
    return status, output.buffer.getvalue().decode(), error.getvalue()


def succeed(line):
    status, output, error = run(line)
    assert status == 0, error
    return output


def refusal(line):
    """The one line of a command that ends with status 2 and no output."""
    status, output, error = run(line)
    assert (status, output, error.count("\n")) == (2, "", 1), error
    return error


def frame(line):
    text = io.StringIO(succeed(line))
    return pd.read_csv(text, dtype={"key": str})


def strict_json(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


def facts(line):
    return strict_json(succeed(f"{line} --json"))
