"""The `graven` command."""

import os
import signal
import sys

from . import _core


def main() -> int:
    # Python's own handlers would wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command_line([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
