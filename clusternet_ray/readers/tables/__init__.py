"""Columns in any format: their names and units, and how they are parsed."""
