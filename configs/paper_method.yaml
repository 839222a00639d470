# MATCH-AD as printed, with 30% of the labels kept as in Algorithm 1.
#   matchad train cohort.csv --config configs/paper_method.yaml
method: paper
keep_labels: 0.3
