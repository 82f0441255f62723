"""What the user assumes: the reference's accuracy, and how the tests err together."""
