"""The place of the Ray Serve graph."""
