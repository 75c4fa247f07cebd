"""End a process whose output may be a closed pipe or a full disk."""

import os
import sys
from contextlib import suppress


def finish_output(error: str = "") -> bool:
    """Print an error, flush both streams, and say whether all output arrived. It never raises.

    A broken stream is pointed at the null device, or the next flush would replace our exit code with Python's.
    """
    arrived = True
    for stream, text in [(sys.stdout, ""), (sys.stderr, error)]:
        try:
            print(text, end="", file=stream, flush=True)
        except (OSError, ValueError):
            arrived = False
            with suppress(OSError, ValueError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return arrived
