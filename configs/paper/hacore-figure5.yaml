# HaCore's Figure 5: quality and time against the number of clients.
#
#   for n in 2 4 6 8; do
#     vfl split "$(vfl datasets susy --rows 1000000)" --label signal --clients $n --out data/susy-$n
#   done
#   vfl compare configs/paper/hacore-figure5.yaml --out hacore-figure5
experiment: ../../data/susy-4/experiment.yaml
seeds: 5
keep_runs: false
set:
  recipe: paper
  select: {size: 0.02}
  train: {steps: 1000, batch_size: 512, stop: never}
tune: {train.learning_rate: [1, 0.1, 0.01, 0.001]}
grid:
  experiment:
    - ../../data/susy-2/experiment.yaml
    - ../../data/susy-4/experiment.yaml
    - ../../data/susy-6/experiment.yaml
    - ../../data/susy-8/experiment.yaml
variants:
  HaCore: {select.method: hacore}
  TreeCSS: {select.method: treecss}
  HaCore as printed:
    select: {method: hacore, budget: equal, weights: equal, hashing: origin, search: index}
