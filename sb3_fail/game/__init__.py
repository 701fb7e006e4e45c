"""The mathematics: tensors in, tensors out, with no SB3 and no Gymnasium."""
