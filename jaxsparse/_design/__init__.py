"""X as the solvers see it: its products, and all centring and scaling."""
