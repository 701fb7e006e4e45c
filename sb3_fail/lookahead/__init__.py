"""The model-based learner of LookaheadFAIL and of the guide, with no SB3 and no Gymnasium."""
