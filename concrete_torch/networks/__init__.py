"""Stacked networks, and the searches and the solver that train them."""
