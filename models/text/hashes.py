"""A text's hash. Sorted by it, texts are in a random order that further texts do not disturb."""

import hashlib


def text_hash(sentence: str) -> int:
    return int.from_bytes(hashlib.blake2b(sentence.encode(errors="replace"), digest_size=8).digest(), signed=True)
