"""The same as `soar watch`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("watch")
