"""`python -m cellar` is the cellar command."""

import os
import signal
import subprocess
import sys

from . import _binary
from ._errors import UnreachableError


def _main() -> int:
    try:
        command = [_binary.find(), *sys.argv[1:]]
        if sys.platform != "win32":
            os.execvpe(command[0], command, _binary.environment())
        # Windows has no exec, and gives Ctrl-C to the command too.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=_binary.environment())
    except UnreachableError as error:
        print(f"cellar: {error}", file=sys.stderr)
    except OSError as error:
        print(f"cellar: cannot start {command[0]}: {error.strerror}; check CELLAR_BIN", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(_main())
