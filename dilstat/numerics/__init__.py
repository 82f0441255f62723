"""Array helpers, distributions, batched solvers, plane geometry and floating-point tolerances."""
