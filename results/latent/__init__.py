"""The benchmark of latent size estimates."""
