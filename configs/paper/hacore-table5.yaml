# HaCore's Table 5: k-medoids with and without the inverted index and bit counting.
#
#   vfl split "$(vfl datasets susy --rows 1000000)" --label signal --clients 4 --out data/susy-4
#   vfl compare configs/paper/hacore-table5.yaml --out hacore-table5
#
# The time that they save is in the column seconds.select of results.csv.
experiment: ../../data/susy-4/experiment.yaml
seeds: 5
keep_runs: false
set:
  recipe: paper
  select: {size: 0.02}
  train: {steps: 1000, batch_size: 512, stop: never}
tune: {train.learning_rate: [1, 0.1, 0.01, 0.001]}
variants:
  Neither: {select: {search: exact, update: pairwise}}
  Inverted index: {select: {search: index, update: pairwise}}
  Bit counting: {select: {search: exact, update: counting}}
  Both: {select: {search: index, update: counting}}
  Default: {select: {search: auto, update: counting}}
