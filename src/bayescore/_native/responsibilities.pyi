from bayescore._core.arrays import Matrix, Vector

def normalise(
    logs: Matrix, offsets: Vector, weights: Vector | None = None
) -> tuple[Vector, Vector]: ...
