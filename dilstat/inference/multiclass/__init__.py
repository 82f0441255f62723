"""The bounds and intervals of classifiers with several classes."""
