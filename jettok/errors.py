"""Exceptions that users can act on. The command line prints them as one line, without a traceback."""


class JettokError(ValueError):
    """An invalid file, setting or token sequence. The message names the value and says what to change."""


class BadFileError(JettokError):
    """An input file that is missing, corrupt or in an unsupported format."""


class DivergedError(JettokError):
    """Training stopped because the loss is not finite."""
