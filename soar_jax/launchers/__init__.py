"""Starts a run on a cluster, and starts it again when it is preempted."""
