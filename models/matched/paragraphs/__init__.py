"""Descriptions of several sentences.

statements.py reads what a sentence claims. kinship.py and order.py learn from the corpus which claims clash, and how
its texts go. opening.py writes a first sentence, and drafting.py the others, for the growing text of paragraph.py.
"""
