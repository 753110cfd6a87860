"""The same as `soar sweep`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("sweep")
