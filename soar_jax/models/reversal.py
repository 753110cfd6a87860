"""The gradient reversal layer of Ganin and Lempitsky, which lets one descent step serve two opponents."""

import functools

import jax


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def reverse_gradient(x: jax.Array, strength: float) -> jax.Array:
    """Passes its input on, and multiplies the gradient by -strength."""
    return x


def _forward(x: jax.Array, strength: float) -> tuple[jax.Array, None]:
    return x, None


def _backward(strength: float, _: None, cotangent: jax.Array) -> tuple[jax.Array]:
    return (-strength * cotangent,)


reverse_gradient.defvjp(_forward, _backward)
