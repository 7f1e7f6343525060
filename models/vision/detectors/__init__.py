"""Detectors: an image becomes regions, against which terms can be scored."""
