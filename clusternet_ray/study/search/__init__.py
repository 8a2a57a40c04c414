"""Search spaces, and which of their configurations to try next, with Optuna."""
