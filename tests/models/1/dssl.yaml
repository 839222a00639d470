label: null
id: null
subject: null
site: null
stages: []
features: []
require: []
drop: []
keep: []
categorical: []
visits: null
window: 183
data:
- cohort.csv
no_report: true
method: dssl
keep_labels: null
seed: 0
model:
  folds: 5
  scaling: soft
  impute_neighbors: 25
  impute_donors: 2048
  hot_deck: true
  hidden:
  - 128
  - 64
  calibration: temperature
  goal: accuracy
  coverage: 0.9
  rounds: 1
  steps: 2
  batch_size: 256
  learning_rate: 0.002
  weight_decay: 0.01
  items: 15
  noise: 0.1
  average: 0.99
  threshold: 0.9
  unlabelled_weight: 1.0
  difference_weight: 0.1
  same_encoders: false
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
