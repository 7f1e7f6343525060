"""From sentences to words, word classes, terms and token ids."""
