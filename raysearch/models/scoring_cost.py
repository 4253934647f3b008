"""Estimate how long a network takes to score rows, so that a time limit can allow for it."""

MULTIPLICATIONS_PER_SECOND = 1.5e10
"""About what one core of a busy machine reaches in fp32."""


def estimate_scoring_seconds(parameter_count: int, row_count: int) -> float:
    return parameter_count * row_count / MULTIPLICATIONS_PER_SECOND
