"""Greedy forward selection of an active set, in O(n d²).

The marginals of every candidate, given the rows included so far, are kept current by rank-one
updates (``_native/greedy.pyx``). One point a step reads all n × d numbers for every point, so
memory bandwidth sets its pace. Instead a batch is chosen, strictly greedily, within a small pool,
and then applied to all candidates by one matrix product. A batch of one is the strict form.
The last batch is applied to none.
"""

from functools import partial

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers, blocks
from bayescore._native import dense, greedy
from bayescore.gp._evidence import Hyperparameters
from bayescore.linalg import _tiled

_POOL_PER_POINT = 12
_BLOCK_ROWS = 2048
_FORESEEN = 32  # candidates whose covariances with the pool one product gives
_GOLDEN = (np.sqrt(5) - 1) / 2


class GreedySelection:
    """Selects ``size`` of ``rows``. With ``distinct``, repeated inputs come last.

    With no ``batch_size``, batches are 64 points and, from 256 on, 128: by then a point changes
    fewer of the others' scores, and F has outgrown the caches.

    If the rows are ``labelled``, y is 0 or 1, and tells whether the function plus its noise is
    positive. A row is then included by an EP update: this is the informative vector machine.
    """

    def __init__(
        self,
        rows: Rows,
        hyperparameters: Hyperparameters,
        workers: Workers,
        *,
        size: int,
        batch_size: int | None,
        information: bool,
        distinct: bool,
        labelled: bool = False,
        intercept: float = 0.0,
    ) -> None:
        self._X, self._kernel, self._workers = rows.X, hyperparameters.kernel, workers
        self._batch_size, self._information, self._distinct = batch_size, information, distinct
        prior = self._kernel._diagonal(rows.X)
        # Variances carry rounding errors, which the noise must exceed for updates to be stable.
        floor = 1e-10 * np.where(prior > 0, prior, prior.max() or 1.0)
        noise, residual, labels = hyperparameters.noise + rows.noise, rows.y - intercept, None
        if labelled:
            residual, labels = np.full(len(rows), -intercept), (2 * rows.y - 1) * rows.weight
        else:
            noise = noise / rows.weight
        noise = np.maximum(noise, floor)
        self._state = greedy.initial_state(residual, prior, noise, information, labels)
        self._updates = np.empty((size, len(rows)))
        self._chosen = np.empty(size, dtype=np.intp)
        self._count = 0

    def run(self, first: Indices | None = None) -> Indices:
        """The rows, in the order of their inclusion. Those in ``first`` go before any other."""
        given = np.empty(0, np.intp) if first is None else first
        while (known := self._count) < len(self._chosen):
            batch = min(self._batch_size or (64 if known < 256 else 128), len(self._chosen) - known)
            if len(pool := given[known : known + batch]):
                self._include(pool, len(pool))
            else:
                self._include(self._pool(batch), batch)
        return self._chosen

    def _pool(self, batch: int) -> Indices:
        scores = greedy.scores(self._state)
        if batch == 1:
            return np.argmax(scores, keepdims=True)
        size = batch * _POOL_PER_POINT
        if size >= len(scores):
            return np.arange(len(scores))
        # The best rows may crowd into one spot that a single point settles, so a third of the
        # pool is spread over all rows.
        best = np.argpartition(scores, -(2 * size // 3))[-(2 * size // 3) :]
        turns = (np.arange(size // 3) + self._count * _POOL_PER_POINT) * _GOLDEN % 1
        return np.union1d(best, (turns * len(scores)).astype(np.intp))

    def _choose(self, pool: Indices, earlier: Matrix, batch: int) -> tuple[Indices, Matrix, Vector]:
        """A batch's positions in the pool, its triangular factor T and its innovations.

        Most of a pool is never chosen, so covariances are computed for the leaders as needed.
        """
        state, points = self._state.take(pool, axis=1), self._X[pool]
        places, held = np.full(len(pool), -1, np.intp), 0
        prior, posterior = np.empty((2, len(pool), len(pool)))
        rows, positions = np.empty((batch, len(pool))), np.empty(batch, np.intp)
        (pivots, innovations), step = np.empty((2, batch)), 0
        while step < batch:
            waiting = np.flatnonzero(places < 0)
            leaders = waiting[np.argsort(-greedy.scores(state)[waiting], kind="stable")[:_FORESEEN]]
            new = slice(held, held := held + len(leaders))
            places[leaders] = np.arange(new.start, new.stop)
            self._kernel._fill(points[leaders], points, prior[new])
            posterior[new] = prior[new]
            own = earlier.take(leaders, axis=1)
            dense.multiply(own, earlier, posterior[new], transpose_a=True, alpha=-1, beta=1)
            step = greedy.choose(
                *(state, places, prior, posterior, rows, positions, pivots, innovations),
                *(step, self._information, self._distinct),
            )
        triangle = np.tril(np.ascontiguousarray(rows[:, positions].T))
        _tiled.diagonal(triangle)[:] = pivots
        return positions, triangle, innovations

    def _include(self, pool: Indices, batch: int) -> None:
        known = self._count
        earlier = np.empty((known, len(pool)))
        gather = partial(np.take, indices=pool, axis=1, mode="clip")
        self._workers.each(
            lambda rows: gather(self._updates[rows], out=earlier[rows]), _tiled.tiles(known)
        )
        positions, triangle, innovations = self._choose(pool, earlier, batch)
        chosen = self._chosen[known : known + batch] = pool[positions]
        if known + batch < len(self._chosen):
            # The new rows of F solve T F_new = K(new, all) - F(new)' F.
            own = np.ascontiguousarray(earlier[:, positions].T)
            apply = partial(self._apply, self._X[chosen], own, triangle, innovations)
            self._workers.each(apply, blocks(len(self._X), _BLOCK_ROWS))
            greedy.mark_included(self._state, chosen)
        self._count += batch

    def _apply(
        self, points: Matrix, earlier: Matrix, triangle: Matrix, innovations: Vector, block: slice
    ) -> None:
        known, state = self._count, self._state[:, block]
        new = self._updates[known : known + len(points), block]
        self._kernel._fill(points, self._X[block], new)
        if self._distinct:
            greedy.mark_repeats(state, new, self._kernel._diagonal(points))
        dense.multiply(earlier, self._updates[:known, block], new, alpha=-1, beta=1)
        _tiled.substitute(triangle, new)
        greedy.absorb(state, new, innovations, self._information)
