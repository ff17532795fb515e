# What do the recipes buy, and what does the coreset itself contribute?
#
#   vfl demo --out demo
#   vfl compare configs/compare.yaml --out comparison
experiment: ../demo/data/experiment.yaml
seeds: 3
variants:
  coreset: {recipe: coreset}
  accurate: {recipe: accurate}
  one-shot: {recipe: one-shot}
  plain:
    recipe: plain
    tune: {train.learning_rate: [0.003, 0.01]}
baselines: [random, rotating, equal-bytes, signatures, zero-steps, label-owner-alone, leave-one-out]
keep_runs: false
