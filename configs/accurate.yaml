# Full-data accuracy: every row's activations leave once, and gradients only for the coreset.
task: classification
recipe: accurate
select: {size: 2000}
train: {class_weights: balanced}

# `vfl demo --out demo`, run at the root of the repository, writes these tables.
local:
  label_owner: {data: ../demo/data/insurer.csv, id: id, label: churned}
  clients:
    bank: {data: ../demo/data/bank.parquet, id: customer_id}
    telco: {data: ../demo/data/telco.csv, id: id}
    retailer: {data: ../demo/data/retailer.parquet, id: member}
