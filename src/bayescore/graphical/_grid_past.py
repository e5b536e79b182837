"""Exact draws by monotone coupling from the past (Propp and Wilson, 1996).

With two labels and attractive couplings, a Gibbs sweep on given random numbers keeps images in
order. So if the chains from all zeros and all ones at time -T agree at time 0, every chain does,
and their image is an exact draw. If not, T doubles, and the later sweeps keep their numbers.
Those are drawn again from a saved state of the generator, so memory does not grow with T.
"""

from typing import Any

import numpy as np

from bayescore._core.progress import Progress
from bayescore._core.workers import Workers, blocks
from bayescore._native import spins
from bayescore.graphical._lattice import Labels, Lattice
from bayescore.mcmc._chains import chain_generators

FIRST_SWEEPS = 4


def _draw(
    sweeper: spins.Sweeper, generator: np.random.Generator, max_sweeps: int, out: Labels
) -> None:
    bits, upper = generator.bit_generator, np.empty_like(out)
    epochs: list[tuple[Any, int]] = []  # From the earliest to the one that ends at time 0.
    depth = 0
    # No epoch is cut short, so that a higher limit goes on with the same numbers.
    while depth + (length := max(depth, FIRST_SWEEPS)) <= max_sweeps:
        out.fill(0)
        upper.fill(1)
        epochs.insert(0, (bits.state, length))
        sweeper.coupled(out, upper, generator, length)
        unused = bits.state
        for bits.state, sweeps in epochs[1:]:
            sweeper.coupled(out, upper, generator, sweeps)
        bits.state, depth = unused, depth + length
        if np.array_equal(out, upper):
            return
    raise RuntimeError(
        f"Coupling from the past left {np.count_nonzero(out != upper):,} pixels undecided after "
        f"{depth} sweeps, and max_sweeps={max_sweeps}. Double that or more, with the same "
        "random_state (trying other seeds would bias the draws), or use method='swendsen_wang', "
        "which suits strong couplings."
    )


def sample(
    lattice: Lattice,
    out: Labels,
    max_sweeps: int,
    generator: np.random.Generator,
    team: Workers,
    verbose: bool,
) -> None:
    """Fill each image of ``out`` with an independent draw."""
    if lattice.n_labels != 2:
        raise ValueError(
            f"method='cftp' needs two labels; got {lattice.n_labels}. Use method='swendsen_wang' "
            "or 'gibbs'."
        )
    lattice.require_attractive("cftp", instead="gibbs")
    sweeper = spins.Sweeper(lattice, team.check)
    parts = blocks(len(out), max(1, 2**12 // out[0].size))

    def fill(job: tuple[slice, np.random.Generator]) -> None:
        for image in team.while_wanted(out[job[0]]):
            _draw(sweeper, job[1], max_sweeps, image)
            progress.advance(1)

    streams = chain_generators(generator).spawn(len(parts))
    with Progress(verbose, len(out)) as progress:
        team.each(fill, list(zip(parts, streams, strict=True)))
