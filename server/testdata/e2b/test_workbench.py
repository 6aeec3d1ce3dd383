import http.server
import json
import threading
import urllib.error
import urllib.request

import e2b
import pytest
from support import serve as cellar_serve


def visit(host, **headers):
    """Not every resolver knows the names below localhost, as browsers do."""
    request = urllib.request.Request(f"http://127.0.0.1:{host.rpartition(':')[2]}/", headers={"Host": host, **headers})
    try:
        with urllib.request.urlopen(request) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code, refusal.read().decode()


def serve(sandbox):
    code = """
import http.server
class Host(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\\r\\n\\r\\n' + self.headers['Host'].encode())
server = http.server.HTTPServer(('127.0.0.1', 0), Host)
open('port', 'w').write(str(server.server_port))
server.serve_forever()
"""
    sandbox.files.write("app.py", code)
    sandbox.commands.run("python app.py", background=True)
    return int(sandbox.commands.run("until [ -s port ]; do sleep 0.02; done; cat port").stdout)


def test_get_host_reaches_a_port():
    with e2b.Sandbox.create() as sandbox:
        host = sandbox.get_host(serve(sandbox))
        assert visit(host) == (200, host)
        assert "set E2B_SANDBOX_URL" in visit(sandbox.get_host(49983))[1]
        sandbox.commands.kill(sandbox.commands.list()[0].pid)
        status, text = visit(host)
        assert (status, json.loads(text)["sandboxId"]) == (502, sandbox.sandbox_id)
    assert visit(host)[0] == 502


def test_a_private_port_needs_the_token():
    network = {"allow_public_traffic": False, "mask_request_host": "inside:${PORT}"}
    with e2b.Sandbox.create(network=network) as sandbox:
        port = serve(sandbox)
        assert visit(sandbox.get_host(port))[0] == 403
        token = {"e2b-traffic-access-token": sandbox.traffic_access_token}
        assert visit(sandbox.get_host(port), **token) == (200, f"inside:{port}")


def test_a_terminal_is_resized_and_rejoined():
    with e2b.Sandbox.create() as sandbox:
        first = sandbox.pty.create(e2b.PtySize(rows=24, cols=80), envs={"WORD": "kept"}, cwd="/")
        first.disconnect()
        sandbox.pty.resize(first.pid, e2b.PtySize(rows=10, cols=123))
        second, shown = sandbox.pty.connect(first.pid), []
        sandbox.pty.send_stdin(first.pid, b"echo $WORD $(stty size) $PWD; exit 3\n")
        with pytest.raises(e2b.CommandExitException, match="code 3"):
            second.wait(on_pty=shown.append)
        assert b"kept 10 123 /" in b"".join(shown)
        assert not sandbox.pty.kill(first.pid)


class Shout(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        """The proxy would mask the whole header."""
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.headers.get("X-Key", "none")[:3].upper().encode())


def test_rules_add_headers_and_an_update_replaces_them(request):
    site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Shout)
    threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
    request.addfinalizer(site.server_close)
    request.addfinalizer(site.shutdown)
    host = f"127.0.0.1:{site.server_port}"

    def rules(value, *hosts):
        return {"rules": {each: [{"transform": {"headers": {"X-Key": value}}}] for each in hosts or [host]}}

    def fetch():
        code = f"import urllib.request as r; print(r.urlopen('http://{host}').read())"
        return sandbox.commands.run(f'python -c "{code}" 2>&1; true').stdout

    with (
        cellar_serve("--allow-private", host, "--preload", "json") as server,
        e2b.Sandbox.create(**server, network=rules("first")) as sandbox,
    ):
        assert "FIR" in fetch()
        sandbox.update_network(rules("second"))
        for bad, cause in [
            (rules("a"), "rule_1_X_Key cannot go in a header"),
            (rules("${e2b.secrets.key}"), "stored secrets"),
            (rules("value", "*.example.com", "a.example.com"), "overlap"),
        ]:
            with pytest.raises(e2b.SandboxException, match=cause):
                sandbox.update_network({**bad, "deny_out": [e2b.ALL_TRAFFIC]})
        assert "SEC" in fetch()
        sandbox.update_network({"allow_internet_access": False})
        assert "refused" in fetch()
        sandbox.update_network({})
        assert "NON" in fetch()
