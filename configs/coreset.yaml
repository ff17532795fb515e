# The default recipe: a HaCore coreset, protected labels and a refit.
task: classification

# `vfl demo --out demo`, run at the root of the repository, writes these tables.
local:
  label_owner: {data: ../demo/data/insurer.csv, id: id, label: churned}
  clients:
    bank: {data: ../demo/data/bank.parquet, id: customer_id}
    telco: {data: ../demo/data/telco.csv, id: id}
    retailer: {data: ../demo/data/retailer.parquet, id: member}
