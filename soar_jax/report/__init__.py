"""A run's results as an offline page and as text, from arrays and pictures alone."""
