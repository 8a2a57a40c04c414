"""Figures: build them inside `style.styled()`, and finish them with `saving`."""
