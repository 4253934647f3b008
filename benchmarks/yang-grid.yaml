# The grid and recipe of yang-2019, on one split instead of three folds.
model: icvae-dnn
epochs: 10
seeds: 1
weighting: rows
threshold: z-grid
max_fpr: null
blend: false
parameters:
  hidden: [40-20, 80-40, 80-40-20, 140-80-40]
  latent: [10, 20]
  learning_rate: [1e-3, 5e-4]
  weight_decay: [1e-4, 1e-5]
  icvae_learning_rate: 1e-3
  icvae_epochs: 10
  batch_size: 256
  scaling: minmax
exclude:
  - {hidden: 140-80-40, latent: 10}
