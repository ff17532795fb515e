# HaCore's Table 3: seconds to select and train. Run it on an idle machine.
#
#   vfl split "$(vfl datasets susy --rows 1000000)" --label signal --clients 4 --out data/susy-4
#   vfl compare configs/paper/hacore-table3.yaml --out hacore-table3
experiment: ../../data/susy-4/experiment.yaml
seeds: 5
keep_runs: false
metric: seconds
set:
  recipe: paper
  select: {size: 0.02}
  train: {steps: 1000, batch_size: 512, learning_rate: 0.01, stop: never}
grid: {model.kind: [mlp, linear]}
variants:
  HaCore: {select.method: hacore}
  Random: {select.method: random}
  TreeCSS: {select.method: treecss}
  Full: {select: {method: all, size: null}, train: {steps: null, epochs: 20, batch_size: 1024}}
