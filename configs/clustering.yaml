# k-means over all parties' columns, on a V-coreset. Every common row gets a cluster.
task: clustering
model: {clusters: 5}

# `vfl demo --out demo`, run at the root of the repository, writes these tables.
local:
  label_owner: {data: ../demo/data/insurer.csv, id: id, exclude: [churned]}
  clients:
    bank: {data: ../demo/data/bank.parquet, id: customer_id}
    telco: {data: ../demo/data/telco.csv, id: id}
    retailer: {data: ../demo/data/retailer.parquet, id: member}
