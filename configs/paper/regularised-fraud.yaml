# Regularised coresets, Figure 1: l1-logistic regression on credit-card fraud.
#
#   vfl split "$(vfl datasets creditcard)" --label Class --clients 4 --out data/creditcard-4
#   vfl compare configs/paper/regularised-fraud.yaml --out regularised-fraud
#
# The ratio in summary.csv is the loss ratio; results.csv also has f1 and seconds.train.
# vfl.Run(RUN).coefficients() gives a run's solution, for its distance to the full model.
experiment: ../../data/creditcard-4/experiment.yaml
seeds: 5
metric: objective.all
set:
  recipe: paper
  split.max_test: 60000  # all of them, as frauds are few
  model: {kind: linear, penalty: 10}
  train.full_objective: true
grid: {select.size: [1000, 2000, 4000, 8000, 16000]}
variants:
  Full: {select: {method: all, size: null}}
  Uniform: {select.method: random}
  V-coreset: {select.method: vcoreset}  # HLSZ in the slides
  SqLev: {select: {method: lewis, variant: sqlev}}
  Lewis: {select: {method: lewis, variant: plain}}
  AugLewis: {select.method: lewis}
  HaCore: {select.method: hacore}
