"""How well a sentence fits an image, and the sentences that a bundle keeps to retrieve."""
