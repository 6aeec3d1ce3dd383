"""Has the sandbox's clients trust the proxy, which ends TLS for the hosts that get secrets."""

import os
import sys

from ..light import suppress
from .context import Context

_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS"),
    *("GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
)
_SYSTEM = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
# Several servers may reach one sandbox, each with an authority of its own.
_MAX_AUTHORITIES = 32
_authorities: list[bytes] = []
_usual: list[bytes] = []


def add(context: Context, authority: str) -> dict[str, str]:
    """Writes the usual authorities and the proxy's to one file, and returns the variables that name it."""
    if not _usual:
        own = [os.environ.get("SSL_CERT_FILE", ""), *_SYSTEM, f"{sys.base_prefix}/ssl/cacert.pem"]
        _usual.append(_first_of([*own, *(f"{folder}/certifi/cacert.pem" for folder in sys.path)]))
    _authorities[:] = list(dict.fromkeys([authority.encode(), *_authorities]))[:_MAX_AUTHORITIES]
    path = f"{context.layer}/authorities.pem"
    _replace(path, b"\n".join([*_authorities, *_usual]))
    _replace(
        f"{context.layer}/wgetrc", b"ca_certificate = %s\n" % os.fsencode(path)
    )  # with GnuTLS it reads no variable
    return dict.fromkeys(_VARIABLES, path) | {"SYSTEM_WGETRC": f"{context.layer}/wgetrc"}


def _replace(path: str, content: bytes) -> None:
    with suppress(FileNotFoundError):  # code may have left a link or a pipe there
        os.unlink(f"{path}.new")
    with open(f"{path}.new", "xb") as file:
        file.write(content)
    os.replace(f"{path}.new", path)


def _first_of(paths: list[str]) -> bytes:
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            return file.read()
    return b""
