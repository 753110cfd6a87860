"""Methods as lists of loss terms, and the step, optimiser, loop and checkpoints that train them."""
