"""`soar_jax.train` and `soar_jax.evaluate`: the commands as functions, for a program or a notebook."""
