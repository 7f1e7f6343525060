"""Networks from a set of regions to a sentence."""
