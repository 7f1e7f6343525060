"""uncap learns to caption images from a folder of images and an unrelated list of sentences.

The names in `__all__` are public; everything else in the package is internal. Each function mirrors a command:
its arguments are the command's options, and `settings` holds its key=value overrides. Bad input raises
ValueError. Progress goes to the "uncap" logger.
"""

from uncap.api import caption, check, deploy, evaluate, export, extract, find, fit, load, retract, sweep, train

__all__ = [
    "__version__",
    "caption",
    "check",
    "deploy",
    "evaluate",
    "export",
    "extract",
    "find",
    "fit",
    "load",
    "retract",
    "sweep",
    "train",
]
__version__ = "0.1.0"
