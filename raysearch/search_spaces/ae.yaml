# The default autoencoders of `raysearch search`.
model: ae
epochs: 48
seeds: 3
trials: 20
validate_every: 8
epoch_rows: 12000
drop_outliers: true
ensemble_size: 3
parameters:
  depth: [3, 5]
  width: [64, 128]
  latent: {low: 4, high: 48}
  learning_rate: {low: 3e-3, high: 1.5e-2}
  decay_fraction: 0.4
  noise: [0, 0.25, 0.7]
  batch_size: auto
  scaling: [standard, log-standard, quantile]
  score: [mse, mae, whitened]
