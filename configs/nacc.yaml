# NACC as the MATCH-AD paper uses it. Every NACC visit has a diagnosis, so most are masked.
#   matchad train FOLDER --config configs/nacc.yaml
features: [mri, csf, demographics]
visits: first
window: 183
keep_labels: 0.3
