# Two validations a trial, and a learning rate at which rounding barely changes a result.
model: ae
epochs: 6
validate_every: 3
parameters:
  depth: 5
  latent: {low: 1, high: 7}
  learning_rate: 2e-3
  batch_size: auto
  scaling: log
  score: [mse, whitened]
