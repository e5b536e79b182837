"""p(y | u): how a target depends on a latent value. Models name a likelihood by a string."""

__all__: list[str] = []
