"""The steps that the commands' stages are made of."""
