"""Timing and memory measurement."""

import multiprocessing
import os
import statistics
import time
import timeit
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from scipy.linalg.blas import ddot, dgemm
from threadpoolctl import threadpool_limits


@contextmanager
def one_core():
    """For peers whose threads obey no setting. Threads started meanwhile stay on that core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def one_thread_jax():
    """JAX in float64."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def _wait_for_other_threads():
    """JAX frees its buffers after it has answered, which would count against whoever runs next."""
    for _ in range(100):
        others = time.process_time() - time.thread_time()
        time.sleep(0.001)
        if time.process_time() - time.thread_time() - others < 1e-4:
            return


def race(contestants, repeats):
    """Run the functions in turn, ``repeats`` times. Return median seconds and last results."""
    seconds, results = {name: [] for name in contestants}, {}
    with threadpool_limits(1):
        for _ in range(repeats):
            for name, function in contestants.items():
                _wait_for_other_threads()
                start = time.perf_counter()
                results[name] = function()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def report(work, seconds, ours="bayescore"):
    """Print every time, and the fastest peer's over ours."""
    peer = min((name for name in seconds if name != ours), key=seconds.get)
    times = ", ".join(f"{name} {value:.3g} s" for name, value in seconds.items())
    print(f"{work}: {seconds[peer] / seconds[ours]:.2f}x {peer} ({times})", flush=True)


def _least_seconds(function, repeats):
    with threadpool_limits(1):
        return min(timeit.repeat(function, timer=time.thread_time, number=1, repeat=repeats))


@cache
def matrix_product_rate():
    """Float64 operations a second of one thread, in the best of several large products."""
    size = 1536
    left, right, out = (np.full((size, size), 0.5, order="F") for _ in range(3))
    seconds = _least_seconds(lambda: dgemm(1.0, left, right, c=out, overwrite_c=True), 7)
    return 2 * size**3 / seconds


@cache
def memory_bandwidth():
    """Bytes a second that one thread reads from two arrays, each larger than any cache."""
    first, second = np.ones((2, 2**25))
    return (first.nbytes + second.nbytes) / _least_seconds(lambda: ddot(first, second), 9)


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _measure_memory(prepare, arguments):
    function = prepare(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    function()
    return resident("VmHWM") - before, resident("VmHWM")


def memory(prepare, *arguments):
    """Bytes added by, and held at the peak of, what ``prepare`` returns. Linux only."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measure_memory, (prepare, arguments))
