# The experiments of the DSSL paper, on ADNI's baseline visits.
#   matchad evaluate ADNI_FOLDER --config configs/dssl.yaml
# For the five folds alone, without the 100 draws that measure stability, add --draws 5.
method: dssl
methods: [networks, matchad]
features: [cognition, staging]
visits: first
# The items of ADAS-Cog, RAVLT, FAQ, NPI-Q and GDS: with CDR and MMSE, and without. Those two
# partly define ADNI's diagnosis. The tables' other tests are not among the paper's seven.
feature_sets:
  - seven tests=Q*SCORE+TOT*+ADAS*+AV*+RAVLT*+FAQ*+NPI*+GD*+CD*+MM*+WOR*
  - no CDR or MMSE=Q*SCORE+TOT*+ADAS*+AV*+RAVLT*+FAQ*+NPI*+GD*
budgets: [60, 120]
protocols: [unseen]
folds: 5
draws: 100
sweep:
  - threshold=0.5,0.7,0.8,0.9,0.95,0.99
  - difference_weight=0,0.1,1,2
  - same_encoders=false,true
sweep_draws: 5
