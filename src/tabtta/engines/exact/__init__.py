"""The expectation over the noise, in closed form."""
