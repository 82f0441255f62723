"""Builders of plot specifications, which matplotlib and R both render."""
