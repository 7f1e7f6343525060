"""The error for a place or a resource that cannot be had."""


class Unavailable(ValueError):
    """A path, a cluster or a number of workers that the user named cannot be used. The message has the cure."""
