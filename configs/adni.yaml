# ADNI's baseline visits that have a usable scan, with 30% of their diagnoses.
#   matchad train FOLDER --config configs/adni.yaml
features: [mri, csf, demographics]
require: [mri]
visits: first
keep_labels: 0.3
