# The classifiers of `raysearch search --model auto`. The anomaly branch detects unseen attack
# types, so this space is smaller than `icvae-dnn`, and allows a tighter fit to the known ones.
model: icvae-dnn
epochs: 24
seeds: 2
trials: 6
validate_every: 8
epoch_rows: 6144
ensemble_size: 2
parameters:
  hidden: 128-64
  latent: {low: 8, high: 39}
  learning_rate: {low: 1e-3, high: 5e-3}
  decay_fraction: 0.4
  weight_decay: {low: 1e-5, high: 3e-4}
  icvae_epochs: 5
  batch_size: auto
  scaling: log-standard
