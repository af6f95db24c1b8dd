"""Pythia's error messages, which its C++ code writes to standard output."""

import os
import re
import sys
import tempfile
from collections.abc import Callable

STDOUT_DESCRIPTOR = 1
# A row of the table that Pythia's logger prints: "|   3   Error in Class::method: text   |".
ERROR_ROW = re.compile(r"\|\s+\d+\s+((?:Error in|Abort from) .*?)\s*\|")
MAX_ERROR_COUNT = 4


def capture_output[Result](function: Callable[[], Result]) -> tuple[Result, str]:
    """Call `function`, and return its result with the text that it wrote to the process's standard output."""
    sys.stdout.flush()
    with tempfile.TemporaryFile() as capture_file:
        original_descriptor = os.dup(STDOUT_DESCRIPTOR)
        os.dup2(capture_file.fileno(), STDOUT_DESCRIPTOR)
        try:
            result = function()
        finally:
            os.dup2(original_descriptor, STDOUT_DESCRIPTOR)
            os.close(original_descriptor)
        capture_file.seek(0)
        return result, capture_file.read().decode(errors="replace")


def summarize_errors(output: str) -> str:
    """Join the errors in Pythia's message statistics. Causes come before the aborts that they lead to."""
    messages = sorted(ERROR_ROW.findall(output), key=lambda message: message.startswith("Abort"))
    return "; ".join(messages[:MAX_ERROR_COUNT]) or "Pythia reported no reason"
