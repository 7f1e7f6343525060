"""The error for anything that the user can put right."""


class InputError(ValueError):
    """Bad input. The message names the input, the cause and the cure."""
