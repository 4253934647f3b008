"""Strategies, which plan the trials of a run."""
