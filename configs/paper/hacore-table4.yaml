# HaCore's Table 4: how the 128 hash functions are divided among the clients.
#
#   for n in 1 4; do
#     vfl split "$(vfl datasets susy --rows 1000000)" --label signal --clients $n --out data/susy-$n
#   done
#   vfl compare configs/paper/hacore-table4.yaml --out hacore-table4
experiment: ../../data/susy-4/experiment.yaml
seeds: 5
keep_runs: false
set:
  recipe: paper
  select: {size: 0.02}
  train: {steps: 1000, batch_size: 512, stop: never}
tune: {train.learning_rate: [1, 0.1, 0.01, 0.001]}
variants:
  Variance: {select.allocation: variance}
  Average: {select.allocation: average}
  # One client hashes all columns. Its cut is as wide as those of the four together.
  All: {experiment: ../../data/susy-1/experiment.yaml, model.cut: 64}
