"""From videos to features and answers, with a stored model that needs neither the run nor its data."""
