"""From labels, formulas and frames to counts."""
