"""The progress bar behind ``verbose=True``."""

from tqdm import tqdm


class Progress:
    """A bar on standard error that counts evaluations of an objective, or a total of steps."""

    def __init__(self, verbose: bool, total: int | None = None) -> None:
        # Even a disabled bar starts tqdm's monitor thread, which would outlive the fit.
        unit = " evaluations" if total is None else " steps"
        self._bar = tqdm(total=total, unit=unit) if verbose else None

    def advance(self, n_steps: int) -> None:
        if self._bar is not None:
            with self._bar.get_lock():
                self._bar.update(n_steps)

    def stage(self, description: str) -> None:
        if self._bar is not None:
            self._bar.set_description(description)

    def step(self, objective: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"objective {objective:,.2f}", refresh=False)
            self._bar.update()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
