"""A run or a comparison, from its options to its output directory."""
