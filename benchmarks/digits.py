"""A seeded stand-in of Gisette's shape, which needs no download. It is for timing only.

Gisette (Guyon, 2003) is 7000 handwritten fours and nines. Half of its 5000 columns are pixels and
products of pixels, and half are probes, which look like those but know nothing of the class. Here
the digits are drawn by a shaky pen.
"""

import numpy as np

SIDE, N_ROWS, N_COLUMNS = 28, 7000, 5000
# The points that the pen passes, as (row, column): down the arm, across, up, and down the stem.
_FOUR = np.array([(6, 9), (7, 9), (10, 8), (15, 8), (15, 18), (6, 19), (15, 18), (24, 17)], float)
_NINE = np.array(
    [(7, 17), (6, 13), (10, 9), (14, 10), (14, 17), (8, 18), (15, 17), (24, 15)], float
)
_DOTS_TO_A_STROKE = 8


def _pen_paths(rng, is_nine):
    """(n, dots, 2) positions. A few writers close their fours, or leave their nines open."""
    n = len(is_nine)
    blend = np.where(is_nine, 1, 0) + 0.2 * rng.normal(size=n)
    points = _FOUR + blend[:, None, None] * (_NINE - _FOUR) + rng.normal(size=(n, *_FOUR.shape))
    slant = np.eye(2) + 0.1 * rng.normal(size=(n, 2, 2))
    points = (points - SIDE / 2) @ slant + SIDE / 2 + 0.7 * rng.normal(size=(n, 1, 2))
    along = np.linspace(0, 1, _DOTS_TO_A_STROKE)[:, None]
    strokes = points[:, :-1, None] + along * np.diff(points, axis=1)[:, :, None]
    return strokes.reshape(n, -1, 2)


def _images(rng, paths):
    """(n, pixels) of ink, within [0, 1]."""
    width = rng.uniform(0.6, 1.1, (len(paths), 1, 1, 1))
    blots = np.exp(-((paths[..., None] - np.arange(SIDE)) ** 2) / (2 * width**2))
    ink = blots[:, :, 0].swapaxes(1, 2) @ blots[:, :, 1]
    return np.clip(ink - 0.3, 0, 1).reshape(len(paths), -1).astype(np.float32)


def gisette_synthetic(seed=0):
    """X, of whole numbers from 0 to 999 that are mostly 0, and y."""
    rng = np.random.RandomState(seed)  # NumPy never changes this generator's stream
    y = rng.permutation(N_ROWS) % 2
    pixels = _images(rng, _pen_paths(rng, y == 1))
    pixels = pixels[:, np.mean(pixels > 0, axis=0) > 0.02]
    often = np.mean(pixels, axis=0, dtype=float)
    pairs = rng.choice(len(often), (2, N_COLUMNS // 2 - len(often)), p=often / often.sum())
    real = np.hstack([pixels, pixels[:, pairs[0]] * pixels[:, pairs[1]]])
    probes = np.stack([rng.permutation(column) for column in real.T], axis=1)
    return np.round(999 * np.hstack([real, probes]))[:, rng.permutation(N_COLUMNS)], y
