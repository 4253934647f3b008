# Song's recipe for the (5,64) model, with one seed.
model: ae
epochs: 100
seeds: 1
weighting: rows
threshold: z-grid
max_fpr: null
blend: false
parameters:
  depth: 5
  width: 64
  latent: {low: 1, high: 31}
  learning_rate: 1e-4
  weight_decay: 1e-5
  batch_size: 512
  scaling: minmax
  score: mse
