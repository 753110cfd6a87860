"""`calibrate` and `evaluate` for an export, which has a model but neither its settings nor its training videos."""
