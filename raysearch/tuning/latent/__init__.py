"""The model of the objective against latent size, and estimates that need no training."""
