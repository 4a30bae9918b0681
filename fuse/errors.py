"""The exception and the warning that are fuse's own. Errors in a user's function are always NumPy's."""


class FallbackError(Exception):
    """A function decorated with `strict=True` would have run as plain NumPy."""


class CompilerWarning(UserWarning):
    """The compiler itself failed, and the function ran as plain NumPy instead."""
