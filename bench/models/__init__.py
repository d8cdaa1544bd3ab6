"""Whole models: eager beside Inductor, `patch` and the backend. `./dev bench models` runs it."""
