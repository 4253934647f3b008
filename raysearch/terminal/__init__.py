"""Terminal output: progress, summaries and the data report."""
