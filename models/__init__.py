"""Tensors and text. Nothing here imports Ray."""
