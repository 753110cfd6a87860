"""Answers for single videos, from a saved model that needs neither the run nor its data."""
