"""The train stage: each side of SplitNN, and the forward passes that follow it."""
