"""Typed settings for jobs and parties, and the YAML they come from."""
