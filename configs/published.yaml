# HaCore and SplitNN with the top model on the server. Labels are not protected.
task: classification
recipe: paper
select: {size: 0.1, bits: 128, search: index}
model: {top: server}
train: {stop: loss}

# `vfl demo --out demo`, run at the root of the repository, writes these tables.
local:
  label_owner: {data: ../demo/data/insurer.csv, id: id, label: churned}
  clients:
    bank: {data: ../demo/data/bank.parquet, id: customer_id}
    telco: {data: ../demo/data/telco.csv, id: id}
    retailer: {data: ../demo/data/retailer.parquet, id: member}
