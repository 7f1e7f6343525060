"""From a captioner's logits to a caption: search, constraints, reranking and confidence."""
