# The structures and recipe of yang-2019, on one split. The rate that varies is the ICVAE's, so
# that no two trials can share an ICVAE.
model: icvae-dnn
epochs: 10
seeds: 2
weighting: rows
threshold: z-grid
max_fpr: null
blend: false
parameters:
  hidden: [40-20, 80-40, 80-40-20, 140-80-40]
  latent: [10, 20]
  icvae_learning_rate: [1e-3, 5e-4]
  icvae_epochs: 10
  batch_size: 256
  scaling: minmax
exclude:
  - {hidden: 140-80-40, latent: 10}
