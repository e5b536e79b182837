"""Reads back what was drawn on matplotlib axes."""

import numpy as np


def drawn(ax, label):
    """The one artist whose legend entry starts with this."""
    (found,) = [each for each in ax.get_children() if str(each.get_label()).startswith(label)]
    return found


def points(ax, label):
    artist = drawn(ax, label)
    return np.array(
        artist.get_xydata() if hasattr(artist, "get_xydata") else artist.get_offsets()
    ).T


def band(ax, label):
    """The x of a filled band, and its lower and upper edges there."""
    x, y = np.concatenate([path.vertices for path in drawn(ax, label).get_paths()]).T
    order = np.argsort(x)
    places, starts = np.unique(x[order], return_index=True)
    return places, np.minimum.reduceat(y[order], starts), np.maximum.reduceat(y[order], starts)


def n_vertices(ax):
    inside = sum(len(path.vertices) for each in ax.collections for path in each.get_paths())
    offsets = sum(len(each.get_offsets()) for each in ax.collections)
    return inside + offsets + sum(len(line.get_xdata()) for line in ax.lines)
