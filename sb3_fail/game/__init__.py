"""The paper's game: tensors in, tensors out, with no SB3 and no Gymnasium."""
