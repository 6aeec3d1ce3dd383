import socket
import urllib.error
import urllib.parse
import urllib.request

import pytest


def test_a_session_keeps_its_folder(sandbox):
    sandbox.exec("cd /usr; A=1", session="main")
    assert sandbox.exec("echo $PWD $A", session="main").stdout == "/usr 1\n"


def test_a_terminal_is_resized(sandbox):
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
