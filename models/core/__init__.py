"""What every part rests on: configs, errors, devices, weights and small tensor containers."""
