"""Studies of speed and of statistical validity."""
