# Regularised coresets, Figure 2: ridge regression on BlogFeedback.
#
#   vfl split "$(vfl datasets blogfeedback)" --label comments_24h --task regression --clients 4 \
#     --out data/blogfeedback-4
#   vfl compare configs/paper/regularised-blog.yaml --out regularised-blog
#
# The ratio in summary.csv is the loss ratio; results.csv also has rmse and seconds.train.
# vfl.Run(RUN).coefficients() gives a run's solution, for its distance to the full model.
experiment: ../../data/blogfeedback-4/experiment.yaml
seeds: 5
metric: objective.all
set:
  recipe: paper
  model: {kind: linear, penalty: 10000}
  train.full_objective: true
grid: {select.size: [500, 1000, 2000, 4000, 8000]}
variants:
  Full: {select: {method: all, size: null}}
  Uniform: {select.method: random}
  V-coreset: {select.method: vcoreset}  # HLSZ in the slides
  Leverage: {select.method: leverage}
  HaCore: {select.method: hacore}
