"""Networks, what their outputs mean, and their optimiser."""
