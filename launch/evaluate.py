"""The same as `soar evaluate`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("evaluate")
