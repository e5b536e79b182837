"""Gibbs sampling beside the `jags` program, with and without its glm module."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bayescore import mcmc
from peers.measure import memory, memory_bandwidth, one_core, race, report
from suite.gibbs import MODELS, logistic_data, sample

N_CHAINS = 2
LEVELS = """
  mu ~ dnorm(0, 0.01)
  pt ~ dgamma(1, 0.1)
  t <- 1 / pt
  for (j in 1:max(group)) { a[j] ~ dnorm(mu, pt) }
"""
BUGS = {
    "radon": LEVELS
    + """
  b ~ dnorm(0, 0.01)
  ps ~ dgamma(1, 0.1)
  s <- 1 / ps
  for (i in 1:length(y)) { y[i] ~ dnorm(a[group[i]] + b * x[i], ps) }
""",
    "mixture": """
  for (k in 1:3) { ones[k] <- 1; mu[k] ~ dnorm(0, 0.01); p[k] ~ dgamma(1, 1) }
  w ~ ddirch(ones)
  for (i in 1:length(y)) { z[i] ~ dcat(w); y[i] ~ dnorm(mu[z[i]], p[z[i]]) }
""",
    "logistic": LEVELS
    + """
  for (k in 1:3) { b[k] ~ dnorm(0, 0.01) }
  for (i in 1:length(y)) { y[i] ~ dbern(ilogit(a[group[i]] + inprod(X[i, ], b))) }
""",
}


def _dump(values):
    """R's text format, in which arrays run down their columns."""
    lines = []
    for name, array in values.items():
        text = f"c({', '.join(map(repr, np.ravel(array, 'F').tolist()))})"
        shaped = f"structure({text}, .Dim = c{np.shape(array)})" if np.ndim(array) > 1 else text
        lines.append(f'"{name}" <- {shaped}\n')
    return "".join(lines)


def _jags(folder, name, data, module, n_warmup, n_draws):
    """Write the files, and return the run. Only the program itself is timed."""
    _, _, keep, x0 = MODELS[name]
    folder.mkdir()
    (folder / "model.bug").write_text(f"model {{{BUGS[name]}}}\n")
    (folder / "data.R").write_text(_dump({k: v + (k == "group") for k, v in data.items()}))
    script = [f"load {module}"] if module else []
    script += ["model in model.bug", "data in data.R", f"compile, nchains({N_CHAINS})"]
    if name == "mixture":  # so that its first sweep does not undo the means
        x0 = x0 | {"z": np.abs(data["y"][:, None] - x0["mu"]).argmin(axis=1) + 1}
    for chain in range(1, N_CHAINS + 1):
        seed = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {chain}\n'
        (folder / f"start{chain}").write_text(_dump(x0) + seed)
        script.append(f"parameters in start{chain}, chain({chain})")
    script += ["initialize", f"update {n_warmup}", *(f"monitor {each}" for each in keep)]
    (folder / "script").write_text("\n".join([*script, f"update {n_draws}", "coda *", "exit", ""]))
    return partial(subprocess.run, ["jags", "script"], cwd=folder, check=True, capture_output=True)


def _read(folder, n_draws):
    chains = [np.loadtxt(folder / f"CODAchain{k + 1}.txt")[:, 1] for k in range(N_CHAINS)]
    return mcmc.Trace(np.reshape(chains, (N_CHAINS, -1, n_draws)).transpose(0, 2, 1))


def _beside_jags(name, modules, n_warmup, n_draws, repeats):
    data, steps = MODELS[name][0](), {"n_warmup": n_warmup, "n_draws": n_draws}
    with tempfile.TemporaryDirectory() as top, one_core():
        folders = {
            f"JAGS {module}".strip(): (Path(top, f"run{module}"), module) for module in modules
        }
        runs = {
            k: _jags(folder, name, data, module, **steps) for k, (folder, module) in folders.items()
        }
        ours = partial(sample, name, data, n_chains=N_CHAINS, **steps)
        seconds, results = race({"bayescore": ours} | runs, repeats)
        traces = {k: _read(folder, n_draws) for k, (folder, _) in folders.items()}
    ours = results["bayescore"]
    for trace in traces.values():
        assert (
            np.abs(trace.mean() - ours.mean()) < 5.5 * np.hypot(trace.mcse(), ours.mcse())
        ).all()
    sizes = {k: trace.ess().min() for k, trace in (traces | {"bayescore": ours}).items()}
    print(", ".join(f"{k}: ESS {sizes[k]:.0f} in {seconds[k]:.3g} s" for k in seconds))
    report(f"An effective draw, {name}", {k: seconds[k] / sizes[k] for k in seconds})
    # Any sampler must read the data once a sweep.
    sweep = seconds["bayescore"] / (N_CHAINS * (n_warmup + n_draws))
    rate = sum(array.nbytes for array in data.values()) / sweep
    share = rate / memory_bandwidth()
    print(f"  {sweep:.3g} s a sweep: {rate / 1e9:.2f} GB/s of data, {share:.1%} of the bandwidth")


def radon(repeats):
    """The smallest ESS a second, with set-up: 2 chains of 1,000 + 5,000 sweeps."""
    _beside_jags("radon", ["", "glm"], 1000, 5000, repeats)


def mixture(repeats):
    """The same for 3 components and 10,000 points: 2 chains of 200 + 1,000 sweeps."""
    _beside_jags("mixture", [""], 200, 1000, min(repeats, 3))


def logistic(repeats):
    """The same for 100,000 rows in 1,000 groups: 2 chains of 100 + 400 sweeps, once."""
    _beside_jags("logistic", ["glm"], 100, 400, 1)  # without glm, its sweeps are far slower


def _one_sweep(n_rows):
    return partial(sample, "logistic", logistic_data(n_rows), n_draws=1, n_warmup=0, n_chains=1)


def set_up(repeats):
    """The time and memory to build the logistic model and take one sweep, as the rows grow."""
    for n_rows in (250_000, 1_000_000, 4_000_000):
        seconds, _ = race({"run": _one_sweep(n_rows)}, repeats)
        added, _ = memory(_one_sweep, n_rows)
        print(f"{n_rows:,} rows: {seconds['run']:.2f} s, {added / 1e6:.0f} MB", flush=True)


def threads(repeats):
    """Four chains on two threads, beside one."""
    for name, n in [("radon", 20_000), ("mixture", 1000), ("logistic", 50)]:
        run = partial(sample, name, MODELS[name][0](), n_draws=n, n_warmup=n // 5)
        seconds, _ = race({"two": partial(run, n_jobs=2), "one": run}, repeats)
        report(name, seconds, "two")


WORKLOADS = [radon, mixture, logistic, set_up, threads]
