"""Time every public feature against the literal implementations: ``make bench``."""
