"""What the four algorithms share: the SB3 base, checkpoints and logs."""
