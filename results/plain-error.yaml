# The ae-latent space with Song's scaling and score, under which latent size matters more.
model: ae
epochs: 54
seeds: 3
validate_every: 3
epoch_rows: 65536
parameters:
  depth: 5
  width: 64
  latent: {low: 1, high: 31}
  learning_rate: 2e-3
  batch_size: auto
  scaling: minmax
  score: mse
