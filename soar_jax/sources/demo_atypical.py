"""The demo's outliers: four families named after the subsets of the atypical-video paper, unlike any demo action."""

import numpy as np
from scipy import ndimage

FAMILIES = ("sci-fi", "animation", "unintentional", "abnormal")


def render_atypical(family: str, scene: np.ndarray, frames: int, rng: np.random.Generator) -> np.ndarray:
    """Draws a video as RGB from 0 to 1, [frames, S, S, 3], given a scene [S, S, 3]."""
    side = len(scene)
    time, y, x = np.ogrid[:frames, :side, :side]
    if family == "sci-fi":  # rings of light that race outward in the dark
        distance = np.hypot(y - rng.uniform(0, side), x - rng.uniform(0, side))
        glow = np.sin(distance / rng.uniform(1.5, 4) - rng.uniform(0.5, 1.5) * time).clip(0) ** 4
        return 0.25 * scene + 0.75 * glow[..., None] * rng.uniform(0.3, 1, 3)
    if family == "animation":  # flat colours that flow into each other
        field = ndimage.gaussian_filter(rng.standard_normal((frames, side, side)), (2, 6, 6), mode="wrap")
        return rng.random((4, 3))[np.digitize(field / field.std(), [-0.7, 0, 0.7])]
    if family == "unintentional":  # bright things that sail along, until one moment sends them tumbling
        picture = np.repeat(scene[None], frames, axis=0)
        mishap = rng.integers(3, frames - 3)
        for _ in range(rng.integers(2, 5)):
            steps = np.where(time[:, 0] < mishap, rng.normal(0, 1.5, 2), rng.normal(0, 5, (frames, 2)))
            row, column = ((rng.uniform(0, side, 2) + steps.cumsum(0)) % side).T[..., None, None]
            picture[np.maximum(abs(y - row), abs(x - column)) < rng.uniform(4, 8)] = rng.uniform(0.7, 1, 3)
        return picture
    picture = np.repeat(scene.mean(-1)[None], frames, axis=0)  # abnormal: a grey crowd that scatters
    for row, column, down, right in rng.normal([side / 2, side / 2, 0, 0], [10, 10, 1, 1], (14, 4)):
        picture[np.hypot((y - row - down * time) / 2, x - column - right * time) < 1.8] = rng.random()
    return np.repeat(picture[..., None], 3, axis=-1)
