# The default of `raysearch search --model icvae-dnn`.
# Validation rows hold only known attack types, so they favour overfitting, which detects fewer
# unseen types. The space therefore always uses the ICVAE and a sensitive threshold, and excludes a
# low weight decay, a high learning rate, and the scalings that missed the most withheld types.
model: icvae-dnn
epochs: 18
seeds: 3
trials: 32
grace: 0.11
validate_every: 2
epoch_rows: 12000
threshold: sensitive
ensemble_size: 3
parameters:
  hidden: [80-40-20, 140-80-40, 128-64]
  latent: {low: 4, high: 39}
  oversampler: icvae
  initialisation: encoder
  learning_rate: {low: 3e-4, high: 2e-3}
  icvae_learning_rate: {low: 1e-3, high: 5e-3}
  weight_decay: {low: 1e-3, high: 5e-3}
  kl_weight: {low: 0.5, high: 2.0}
  k: {low: 1.0, high: 1.5}
  batch_size: auto
  scaling: [log, quantile]
