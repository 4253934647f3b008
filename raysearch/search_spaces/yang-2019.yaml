# Yang, Zheng, Wu and Yang 2019, section 5.3: a grid, 3-fold cross-validation, then a refit.
# The structures, scaling and k are the paper's. It does not state the learning rates, weight decay,
# epochs and batch size, so these values are this project's.
model: icvae-dnn
epochs: 10
seeds: 1
folds: 3
objective: class_mcc
weighting: rows
threshold: zero
max_fpr: null
blend: false
parameters:
  hidden: [40-20, 80-40, 80-40-20, 140-80-40]
  latent: [10, 20]
  learning_rate: [1e-3, 5e-4]
  weight_decay: [1e-4, 1e-5]
  icvae_learning_rate: 1e-3
  icvae_epochs: 10
  frozen_epochs: 1
  kl_weight: 1
  k: 1
  batch_size: 256
  scaling: minmax
exclude:
  - {hidden: 140-80-40, latent: 10}
