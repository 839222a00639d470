# Any option but --out and --resume can stand in a config; the command line overrides it.
#   matchad train cohort.csv --config configs/example.yaml
label: label
stages: [normal, mci, dementia]
drop: [education]
seed: 1
model:
  alpha: 0.5
  k: 20
trainer:
  accelerator: cpu
