"""The ways of averaging a model over the noise."""
