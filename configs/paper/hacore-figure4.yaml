# HaCore's Figure 4: quality and time against the size of the coreset.
#
#   vfl split "$(vfl datasets susy --rows 1000000)" --label signal --clients 4 --out data/susy-4
#   vfl compare configs/paper/hacore-figure4.yaml --out hacore-figure4
experiment: ../../data/susy-4/experiment.yaml
seeds: 5
keep_runs: false
set:
  recipe: paper
  train: {steps: 1000, batch_size: 512, stop: never}
tune: {train.learning_rate: [1, 0.1, 0.01, 0.001]}
grid: {select.size: [0.005, 0.01, 0.02, 0.04, 0.08]}
variants:
  Random: {select.method: random}
  TreeCSS: {select.method: treecss}
  HaCore: {select.method: hacore}
  HaCore as printed:
    select: {method: hacore, budget: equal, weights: equal, hashing: origin, search: index}
