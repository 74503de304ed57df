"""One matcher and one integrator, with the protocols as their settings."""
