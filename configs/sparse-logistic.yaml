# l1-regularised logistic regression, solved exactly on a sample drawn by AugLewis weights.
task: classification
recipe: paper  # unprotected labels and no refit, so the model is the objective's minimiser
select: {method: lewis, size: 1000}
model: {kind: linear, penalty: 200}

# `vfl demo --out demo`, run at the root of the repository, writes these tables.
local:
  label_owner: {data: ../demo/data/insurer.csv, id: id, label: churned}
  clients:
    bank: {data: ../demo/data/bank.parquet, id: customer_id}
    telco: {data: ../demo/data/telco.csv, id: id}
    retailer: {data: ../demo/data/retailer.parquet, id: member}
