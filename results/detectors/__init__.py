"""The default detectors against their peers, on every data set."""
