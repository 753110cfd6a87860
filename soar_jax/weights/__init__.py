"""Fetches pretrained weights, and reads them as arrays without running any code that a file holds."""
