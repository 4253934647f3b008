"""The peers that raysearch is timed against, each using its library efficiently."""
