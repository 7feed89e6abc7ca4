"""Populations of formulas as stacked tensors. It knows nothing of concrete."""
