# The default of `raysearch latent` and `raysearch scan`: one structure, and sizes below the inputs.
model: ae
epochs: 45
seeds: 3
validate_every: 9
grace: 0.2
epoch_rows: 4096
drop_outliers: true
parameters:
  depth: 3
  width: auto
  latent: auto
  learning_rate: 1e-2
  decay_fraction: 0.6
  weight_decay: 1e-4
  noise: 0.25
  batch_size: auto
  scaling: log-standard
  score: [mse, mae, whitened]
  checkpoint: last
