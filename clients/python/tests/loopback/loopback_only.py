"""Refuses any name look-up or connection beyond loopback, and logs it, as frameworks swallow errors."""

import os
import sys
import traceback

LOG = "CELLAR_TEST_NETWORK_LOG"
LOOPBACK = (None, "", "127.0.0.1", "::1", "localhost", b"127.0.0.1", b"::1", b"localhost")


def _audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host not in LOOPBACK:
        with open(os.environ[LOG], "a") as log:
            log.write(f"{event} {host}\n{''.join(traceback.format_stack(limit=12))}")
        raise PermissionError(f"the tests may reach only loopback, not {host}")


sys.addaudithook(_audit)
