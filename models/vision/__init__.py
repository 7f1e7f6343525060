"""From pixels to what is stored: detectors, image-text encoders, and the fast layers that they share."""
