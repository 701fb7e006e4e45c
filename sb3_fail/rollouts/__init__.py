"""Stepping environments, for training and for whole episodes."""
