"""Vertical federated learning on coresets."""
