"""The executor that trains on Ray Tune. No other package imports Ray."""
