"""Infer column types, column roles and labels from a table."""
