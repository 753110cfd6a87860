"""report.html: one offline page of a run's results."""
