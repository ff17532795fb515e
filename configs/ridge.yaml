# Ridge regression, solved exactly on a sample drawn by regularised leverage scores.
task: regression
recipe: paper  # unprotected labels and no refit, so the model is the objective's minimiser
select: {method: leverage, size: 1000}
model: {kind: linear, penalty: 10}

# `vfl demo --out demo`, run at the root of the repository, writes these tables.
local:
  label_owner: {data: ../demo/data/bank.parquet, id: customer_id, label: credit_score}
  clients:
    insurer: {data: ../demo/data/insurer.csv, id: id}
    telco: {data: ../demo/data/telco.csv, id: id}
    retailer: {data: ../demo/data/retailer.parquet, id: member}
