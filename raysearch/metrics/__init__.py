"""Metrics of how well scores and predictions separate attacks from normal traffic."""
