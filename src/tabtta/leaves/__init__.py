"""Fitting a booster's leaf values again, with each training row spread as the noise spreads it."""
