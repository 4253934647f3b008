# A search of the ICVAE-DNN on inputs in [0, 1], as the paper has them, with the best-MCC threshold.
model: icvae-dnn
epochs: 18
seeds: 3
trials: 48
grace: 0.11
validate_every: 2
epoch_rows: 16384
parameters:
  hidden: [80-40-20, 140-80-40, 128-64]
  latent: {low: 4, high: 39}
  oversampler: icvae
  initialisation: encoder
  learning_rate: {low: 3e-4, high: 2e-3}
  icvae_learning_rate: {low: 1e-3, high: 5e-3}
  weight_decay: {low: 5e-4, high: 3e-3}
  kl_weight: {low: 0.5, high: 2.0}
  k: {low: 1.0, high: 1.5}
  batch_size: auto
  scaling: [minmax, log]
