"""Training, evaluating and calibrating a run. This is the layer that reads a config and knows all the others."""
