"""Train many small dense networks as one stacked network."""
