"""All Euclidean distances between points, from tiled matrix products."""

from typing import Any

import numpy as np

from megabase.core.arrays import Floats
from megabase.kernels.spaces import Space, product_type, side_by_side, space_for, spans
from megabase.runtime.backend import Backend

_TILE = 1024
_SINGLE_FROM = 4096
# A squared distance below this share of the squared lengths loses too many float32 digits.
_CLOSE = 0.01


def distance_type(count: int, backend: Backend) -> type:
    """The float type of the distances between `count` points."""
    return product_type(backend) if count >= _SINGLE_FROM else np.float64


def euclidean_distances(points: Floats, backend: Backend) -> Floats:
    """The symmetric matrix for points × dimensions. Tiles with close pairs are done in float64."""
    space = space_for(backend, "distances")
    dtype = distance_type(len(points), backend)
    centre = points.mean(axis=0, dtype=np.float64)
    tiles = spans(len(points), _TILE)
    panels = [space.put(points[tile] - centre, dtype) for tile in tiles]
    lengths = [(panel * panel).sum(1) for panel in panels]
    distances: Floats = np.empty((len(points), len(points)), dtype)

    def fill(pair: tuple[int, int]) -> None:
        i, j = pair
        squares, scale = _squares(panels[i], panels[j], lengths[i], lengths[j])
        if dtype == np.float32 and _has_close_pairs(squares, scale, own=i == j):
            squares = _in_double(points[tiles[i]] - centre, points[tiles[j]] - centre, space)
        tile = space.get(space.library.sqrt(squares.clip(0)))
        if i == j:
            tile = np.triu(tile, 1)
            tile = tile + tile.T
        distances[tiles[i], tiles[j]], distances[tiles[j], tiles[i]] = tile, tile.T

    side_by_side(fill, [(i, j) for i in range(len(tiles)) for j in range(i, len(tiles))], backend)
    return distances


def _squares(left: Any, right: Any, left_lengths: Any, right_lengths: Any) -> tuple[Any, Any]:
    scale = left_lengths[:, None] + right_lengths
    squares = left @ right.T
    squares *= -2
    squares += scale
    return squares, scale


def _has_close_pairs(squares: Any, scale: Any, *, own: bool) -> bool:
    return int((squares <= _CLOSE * scale).sum()) > (len(squares) if own else 0)


def _in_double(left: Floats, right: Floats, space: Space) -> Any:
    a, b = space.put(left), space.put(right)
    return _squares(a, b, (a * a).sum(1), (b * b).sum(1))[0]
