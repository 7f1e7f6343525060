"""Image-text encoders: an image and a sentence that describes it get nearby embeddings."""
