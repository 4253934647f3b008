"""Timings. Run each as a module from the repository's root, on a quiet machine."""
