"""What is predicted, and the version of it that may influence other parties."""
