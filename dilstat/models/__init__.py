"""The constructors that users call."""
