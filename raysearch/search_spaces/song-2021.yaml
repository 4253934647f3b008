# Song, Hyun and Cheong 2021, section 5.2: three structures, 61 configurations.
model: ae
epochs: 100
seeds: 20
weighting: rows
threshold: z-grid
max_fpr: null
blend: false
parameters:
  depth: [5, 7]
  width: [32, 64]
  latent: {low: 1, high: 31}
  activation: leaky_relu
  learning_rate: 1e-4
  weight_decay: 1e-5
  batch_size: 512
  scaling: minmax
  score: mse
exclude:
  - {depth: 7, width: 32}
