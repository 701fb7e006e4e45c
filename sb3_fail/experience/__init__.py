"""Batches of observations, and transitions between encoded states."""
