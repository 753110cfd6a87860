"""From a checkpoint to scores and metrics. A higher score always means more unknown."""
