"""The place of the Ray Tune sweeps."""
