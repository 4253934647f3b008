"""Executors, which carry out a strategy's plans: on Ray Tune, in process, or by replay."""
