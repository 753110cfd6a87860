"""From arrays alone: heads, scores, thresholds and metrics. A higher score always means more unknown."""
