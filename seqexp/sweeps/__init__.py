"""Many runs: grids, searches, the workers that run their trials, and their comparison."""
