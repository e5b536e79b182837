from bayescore._core.arrays import Matrix, Vector

def propose(
    variance: Vector, least: Vector, floor: Vector, diagonal: Vector, score: Vector
) -> tuple[Vector, Vector]: ...
def ascend(
    variance: Vector,
    least: Vector,
    floor: Vector,
    table: Matrix,
    score: Vector,
    tolerance: float,
    max_steps: int,
) -> tuple[Vector, int]: ...
