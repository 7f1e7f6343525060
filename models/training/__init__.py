"""The training loop, its examples and its losses."""
