# HaCore's Table 2: the quality of each method's 2% of the training rows.
#
#   vfl split "$(vfl datasets susy --rows 1000000)" --label signal --clients 4 --out data/susy-4
#   vfl compare configs/paper/hacore-table2.yaml --out hacore-table2
#
# For the paper's other tables, split higgs (also --rows 1000000), covtype, year or houses, and add
# --set experiment=../../data/NAME-4/experiment.yaml. All methods take the same steps, where the
# paper tunes the batch size and lets each method run until its loss is flat.
experiment: ../../data/susy-4/experiment.yaml
seeds: 5
keep_runs: false
set:
  recipe: paper
  select: {size: 0.02}
  train: {steps: 1000, batch_size: 512, stop: never}
tune: {train.learning_rate: [1, 0.1, 0.01, 0.001]}
grid: {model.kind: [mlp, linear]}
variants:
  Random: {select.method: random}
  TreeCSS: {select.method: treecss}
  V-coreset: {select.method: vcoreset}
  HaCore: {select.method: hacore}
  HaCore as printed:
    select: {method: hacore, budget: equal, weights: equal, hashing: origin, search: index}
  All rows, equal steps: {select: {method: all, size: null}}
  Full: {select: {method: all, size: null}, train: {steps: null, epochs: 20, batch_size: 1024}}
