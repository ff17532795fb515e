task: classification
name: churn
