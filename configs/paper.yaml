# The experiments of the MATCH-AD paper (its sections 3.2 to 3.4), scored on held-out labels.
#   matchad evaluate NACC_FOLDER --config configs/paper.yaml
# For a table that has few labels already, add --keep-labels 1.
visits: first
keep_labels: 0.291 # of 4,968 subjects, less the test fifth, this leaves the paper's 1,155
budgets: paper
draws: 3
methods: [matchad, paper, baselines]
sweep: [paper.alpha, paper.k, matchad.alpha, matchad.k]
sweep_draws: 1
