"""After training: export the detector, score the test rows, and write the summary."""
