"""Background estimation by a temporal median filter (section 4.2)."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

WINDOW = 15


def temporal_median(clips: jax.Array, window: int = WINDOW) -> jax.Array:
    """Computes the median over a centred, odd `window` of frames, truncated at the ends of clips [B, T, H, W, C].

    An even number of frames gives the mean of the middle two.
    """
    frames = clips.shape[1]
    reach = window // 2
    if frames <= reach + 1:
        return jnp.broadcast_to(still_background(clips)[:, None], clips.shape)
    # Padding with alternately the lowest and the highest value makes all windows equally long, and moves their
    # median by at most one place.
    shape, clips = clips.shape, jax.lax.collapse(clips, 2)  # one long axis vectorises, and three channels do not
    outward = np.resize([-np.inf, np.inf], reach)
    signs = np.concatenate([np.sign(outward[::-1]), np.zeros(frames), -np.sign(outward)])
    shift = np.convolve(signs, np.ones(window), "valid").reshape(1, -1, 1)
    padded = jnp.pad(clips, ((0, 0), (reach, reach), (0, 0)))
    padded += np.where(signs == 0, 0, np.copysign(np.inf, signs)).reshape(1, -1, 1).astype(clips.dtype)
    padded = jax.lax.optimization_barrier(padded)
    below, middle, above = _sort([padded[:, i : i + frames] for i in range(window)])[reach - 1 : reach + 2]
    median = (middle + jnp.where(shift > 0, below, jnp.where(shift < 0, above, middle))) / 2
    return jax.lax.optimization_barrier(median).reshape(shape)


def still_background(clips: jax.Array) -> jax.Array:
    """Computes the median of all frames, [B, H, W, C]."""
    ranked = _sort(jnp.unstack(clips, axis=1))
    return (ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2


def _sort(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Sorts element-wise with minima and maxima alone. XLA fuses them and drops those that feed unused ranks."""
    ranked = list(arrays)
    for i, j in _comparisons(len(ranked)):
        ranked[i], ranked[j] = jnp.minimum(ranked[i], ranked[j]), jnp.maximum(ranked[i], ranked[j])
    return ranked


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge network."""
    for level in range((count - 1).bit_length()):
        run = 2**level
        for gap in (run >> halvings for halvings in range(level + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                for i in range(start, min(start + gap, count - gap)):
                    if i // (2 * run) == (i + gap) // (2 * run):
                        yield i, i + gap
