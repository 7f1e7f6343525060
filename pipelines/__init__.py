"""One module per stage, and the stored formats between the stages."""
