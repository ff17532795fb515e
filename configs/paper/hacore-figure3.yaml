# HaCore's Figure 3: quality and time against the number of hash functions.
#
#   vfl split "$(vfl datasets susy --rows 1000000)" --label signal --clients 4 --out data/susy-4
#   vfl compare configs/paper/hacore-figure3.yaml --out hacore-figure3
experiment: ../../data/susy-4/experiment.yaml
seeds: 5
keep_runs: false
set:
  recipe: paper
  select: {size: 0.02}
  train: {steps: 1000, batch_size: 512, stop: never}
tune: {train.learning_rate: [1, 0.1, 0.01, 0.001]}
grid: {select.bits: [16, 32, 64, 128, 256, 512]}
variants:
  HaCore: {select.method: hacore}
  HaCore as printed:
    select: {method: hacore, budget: equal, weights: equal, hashing: origin, search: index}
