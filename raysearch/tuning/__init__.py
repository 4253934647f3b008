"""Decide which trials to train next. This package uses no Ray, tensors or test rows."""
