"""The subcommands of the command line, one module each."""

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_UNDECIDED = 3
EXIT_INTERRUPTED = 130


class ScriptInterrupted(BaseException):
    """Takes a script's Ctrl-C, whose traceback has been shown, past click."""
