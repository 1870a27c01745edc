"""Records, the probe and the checks. Standard library only, Python 3.9 or later.

Only the names in `__all__` are public.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
