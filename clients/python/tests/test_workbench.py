import http.server
import socket
import threading
import urllib.error
import urllib.parse
import urllib.request

import pytest

from cellar import InvalidRequestError, Sandbox, Secret


def test_a_session_keeps_its_folder(sandbox):
    sandbox.exec("cd /usr; A=1", session="main")
    assert sandbox.exec("echo $PWD $A", session="main").stdout == "/usr 1\n"


def test_a_terminal_is_resized():
    with Sandbox() as sandbox:
        terminal = sandbox.start("", terminal=(80, 24))
        terminal.resize(100, 30)
        terminal.write("stty size; exit\n")
        assert "30 100" in terminal.wait().stdout


def test_a_preview_opens_until_it_is_revoked(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    preview = sandbox.preview(port, command=f"python -m http.server -b 127.0.0.1 {port}", ttl=600)
    assert sandbox.list_previews() == [preview]
    link = urllib.parse.urlsplit(preview.url)
    request = urllib.request.Request(f"http://127.0.0.1:{link.port}/", headers={"Host": link.netloc})
    with urllib.request.urlopen(request) as page:
        assert b"Directory listing" in page.read()
    sandbox.revoke_preview(preview.id)
    with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
        urllib.request.urlopen(request)
    refusal.value.close()


class Shout(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        """The proxy would mask the whole header."""
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.headers["Key"][:3].upper().encode())


def test_secrets_and_the_network_can_change(request):
    site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Shout)
    threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
    request.addfinalizer(site.server_close)
    request.addfinalizer(site.shutdown)
    host = f"127.0.0.1:{site.server_port}"
    send = f"""import os, urllib.request as u
u.urlopen(u.Request('http://{host}', None, {{'Key': os.environ['KEY']}})).read()"""
    first = Secret("KEY", "first", [host])
    assert "first" not in repr(first)
    with Sandbox(flags=["--allow-private", host, "--preload", "json"], secrets=[first]) as sandbox:
        assert sandbox.run_code(send).text == "b'FIR'"
        sandbox.set_secrets([Secret("KEY", "second", [host])])
        assert sandbox.run_code(send).text == "b'SEC'"
        with pytest.raises(InvalidRequestError, match="other.invalid"):
            sandbox.set_network({"allow": ["other.invalid"]})
        with pytest.raises(TypeError, match="malformed"):
            sandbox.set_secrets([Secret("KEY", "third", host)])
        sandbox.set_network({})
        assert "refused" in sandbox.run_code(send).error.message
