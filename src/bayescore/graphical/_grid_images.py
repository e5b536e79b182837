"""Images of labels that a user gives: checked, and cut into pieces of bounded size."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayescore._core.validation import as_floats
from bayescore._core.workers import blocks
from bayescore.graphical._lattice import Labels, Lattice

Images = NDArray[Any]
Piece = tuple[slice, slice]  # Of the images, and of their rows.


def as_images(name: str, values: ArrayLike) -> Images:
    """One image or a stack, as a stack. Integers keep their type, which may be a byte."""
    plain = isinstance(values, np.ndarray) and not np.ma.isMaskedArray(values)
    images = np.asarray(values) if plain else None
    if images is None or images.dtype.kind not in "biu":
        images = as_floats(name, values)
    if images.ndim not in (2, 3) or not images.size:
        raise ValueError(
            f"{name} must have shape (rows, columns) or (images, rows, columns); "
            f"got {images.shape}."
        )
    return images[None] if images.ndim == 2 else images


def check_labels(name: str, images: Images, lattice: Lattice, *, gaps: bool = False) -> None:
    if images.shape[1:] != lattice.shape:
        raise ValueError(
            f"{name} must hold images of the grid's shape, {lattice.shape}; got {images.shape[1:]}."
        )
    for stack, rows in pieces_of(images, 2**18):
        part = images[stack, rows].astype(np.float64)
        good = (part >= 0) & (part < lattice.n_labels) & (part == np.floor(part))
        if not (good := good | np.isnan(part) if gaps else good).all():
            image, row, column = np.argwhere(~good)[0]
            remedy = "Write spins as 0 and 1, and give n_labels for more labels."
            raise ValueError(
                f"{name} has {part[image, row, column]:g} in image {stack.start + image}, row "
                f"{rows.start + row}, column {column}, but labels are whole numbers from 0 to "
                f"{lattice.n_labels - 1}. {remedy if lattice.ising else 'Check n_labels.'}"
            )


def pieces_of(images: Images, pixels: int) -> list[Piece]:
    count, height, width = images.shape
    return [
        (stack, rows)
        for stack in blocks(count, max(1, pixels // (height * width)))
        for rows in blocks(height, max(1, pixels // width))
    ]


def checked_start(start: ArrayLike, lattice: Lattice) -> Labels:
    images = as_images("x0", start)
    if len(images) > 1:
        raise ValueError(f"x0 must be one image; got {len(images)}. Pass the last.")
    check_labels("x0", images, lattice)
    return images[0].astype(np.uint8, copy=False)
