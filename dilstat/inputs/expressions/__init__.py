"""Expressions in formulas and subsets, with the same semantics on every frame library.

`syntax` parses an expression into a tree, and `evaluation` evaluates the tree to one of the types
in `values`. An `Engine` supplies only the elementwise operations. docs/inputs.md states the rules.
"""
