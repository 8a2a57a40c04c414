"""Seeded, labelled samples in nm, for demonstrations, tests and checks of the statistics."""

from clusternet_ray.simulate.cells import simulate_cells
from clusternet_ray.simulate.origami import simulate_motif, simulate_origami

__all__ = ["simulate_cells", "simulate_motif", "simulate_origami"]
