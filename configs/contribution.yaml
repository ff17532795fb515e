# What does the coreset itself contribute to the default recipe on Covertype?
#
#   vfl split "$(vfl datasets covtype)" --label Cover_Type --clients 4 --out data/covtype-4
#   vfl compare configs/contribution.yaml --out contribution
experiment: ../data/covtype-4/experiment.yaml
variants:
  coreset: {recipe: coreset}
  paper: {recipe: paper}
baselines: [signatures, zero-steps, random, equal-bytes]
keep_runs: false
