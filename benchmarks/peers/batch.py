"""Batch jobs on a large Parquet file. Each fit has a process of its own. Linux only."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

from peers.measure import resident

ROWS = 20_000_000


def _answer(model):
    """The numbers by which two fits are compared."""
    if hasattr(model, "transmat_"):
        parts = [model.transmat_, model.means_, model.covars_]
    else:
        inputs = np.random.default_rng(0).uniform(-2, 2, (100, 4))
        with warnings.catch_warnings(action="ignore"):  # that these have no names
            parts = model.predict(inputs, return_std=True)
    return np.concatenate([[model.log_evidence_], *map(np.ravel, parts)]).tolist()


def _seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _kill_one(processes, at_seconds):
    while _seconds(processes) < at_seconds:
        time.sleep(0.02)
    processes[0].kill()


def _job(name, path, place, kill_after):
    """One fit: from "memory", from the "file", or from the file on a number of workers.

    One of those is killed once they have worked for ``kill_after`` seconds of processor time.
    """
    from psutil import Process

    from bayescore._core.cluster import connect
    from bayescore.io import read_table
    from suite.batch import arguments, fit, loaded

    if place == "memory":
        data = loaded(name, path)
        start = time.perf_counter()
        model = fit(name, data)
        return {"whole": time.perf_counter() - start, "answer": _answer(model)}
    start, processes, peaks = time.perf_counter(), [], {}
    n_workers = None if place == "file" else place
    with read_table(path) as table, connect(n_workers=n_workers) as client:
        if client:
            module = f"bayescore.{'hmm' if name == 'HMM' else 'gp'}"
            pids = client.run(lambda: import_module(module) and os.getpid())
            processes = list(map(Process, pids.values()))
        ready, idle = time.perf_counter(), _seconds(processes)
        if kill_after:
            threading.Thread(
                target=_kill_one, args=(processes, idle + kill_after), daemon=True
            ).start()
        model = fit(name, arguments(name, table), client)
        end = time.perf_counter()
        killed = not all(process.is_running() for process in processes)
        work = 0 if killed else _seconds(processes) - idle
        if client:
            peaks = client.run(resident, "VmHWM", on_error="ignore")
    return {
        "whole": end - start,
        "fit": end - ready,
        "peak": resident("VmHWM"),
        "worker peak": max(peaks.values(), default=0),
        "work": work,
        "killed": killed,
        "answer": _answer(model),
    }


def _fresh(name, path, place, kill_after=0):
    command = [sys.executable, "-m", "peers.batch", json.dumps([name, path, place, kill_after])]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


def _agreement(found, expected):
    np.testing.assert_allclose(found["answer"], expected["answer"], rtol=1e-9, atol=1e-12)
    error = np.abs(np.divide(found["answer"], expected["answer"]) - 1).max()
    return f"within {error:.0e} of the local fit" if error else "the same bits as the local fit"


def _measure(name, n_rows, repeats):
    from suite.batch import write

    with tempfile.TemporaryDirectory() as folder:
        small = _fresh(name, write(name, n_rows // 10, f"{folder}/small.parquet"), "file")
        path = write(name, n_rows, f"{folder}/large.parquet")
        places = ["file", "memory", 1, 2]
        rounds = [{place: _fresh(name, path, place) for place in places} for _ in range(repeats)]

        def median(place, figure):
            return statistics.median(runs[place][figure] for runs in rounds)

        hurt = _fresh(name, path, 2, median(2, "work") / 2)
    local, whole = rounds[0]["memory"], {place: median(place, "whole") for place in places}
    one, two = median(1, "fit"), median(2, "fit")
    assert hurt["killed"], "The fit ended before the kill."
    lines = [
        f"peak memory from Parquet: {median('file', 'peak') / 1e6:.0f} MB at {n_rows:,} rows, "
        f"{small['peak'] / 1e6:.0f} MB at {n_rows // 10:,}",
        f"from Parquet: {whole['file'] / whole['memory']:.2f}x the time in memory "
        f"({whole['file']:.3g} s, of which {whole['file'] - median('file', 'fit'):.2g} s reading; "
        f"{whole['memory']:.3g} s); {_agreement(rounds[0]['file'], local)}",
        f"two workers: {one / two:.2f}x one ({two:.3g} s, {one:.3g} s), and with reading and "
        f"start-up {whole[1] / whole[2]:.2f}x ({whole[2]:.3g} s, {whole[1]:.3g} s); "
        f"{median(2, 'worker peak') / 1e6:.0f} MB a worker; {_agreement(rounds[0][2], local)}",
        f"one of two killed midway: {hurt['fit']:.3g} s; {_agreement(hurt, local)}",
    ]
    print(*(f"{name}, {line}" for line in lines), sep="\n", flush=True)


def sparse_gp(repeats, rows=ROWS):
    """A sparse GP of 256 points from Parquet, from memory and on Dask workers, once each."""
    _measure("sparse GP", rows, 1)


def hmm(repeats, rows=ROWS):
    """The same for 20 iterations of a Gaussian HMM on one sequence, up to three times each."""
    _measure("HMM", rows, min(repeats, 3))


def start_up(repeats):
    """The time of bayescore --help, and whether it imports scikit-learn."""
    command, seconds = [sys.executable, "-m", "bayescore", "--help"], []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.check_output(command)
        seconds.append(time.perf_counter() - start)
    traced = [command[0], "-X", "importtime", *command[1:]]
    imports = subprocess.run(traced, check=True, capture_output=True, text=True).stderr
    assert "bayescore.cli" in imports
    verdict = "imports" if "sklearn" in imports else "does not import"
    print(f"bayescore --help: {statistics.median(seconds):.2f} s, and {verdict} scikit-learn")


WORKLOADS = [start_up, hmm, sparse_gp]

if __name__ == "__main__":
    print(json.dumps(_job(*json.loads(sys.argv[1]))))
