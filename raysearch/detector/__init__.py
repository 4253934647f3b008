"""A trained detector: its models, its files and its predictions. Needs neither Ray nor Optuna."""
