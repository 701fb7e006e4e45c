"""Experts, baselines and the comparisons between methods. Run the modules from the repository root."""
