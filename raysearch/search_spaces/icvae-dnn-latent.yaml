# The default of `raysearch latent` and `raysearch scan` for icvae-dnn: the structure of the default
# search's classifiers, and sizes below the inputs.
model: icvae-dnn
epochs: 30
seeds: 3
validate_every: 6
grace: 0.2
epoch_rows: 4096
parameters:
  hidden: 128-64
  latent: auto
  learning_rate: 3e-3
  decay_fraction: 0.6
  icvae_epochs: 5
  batch_size: auto
  scaling: log-standard
  checkpoint: last
