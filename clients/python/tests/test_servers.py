import http.server
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from cellar import CapacityError, CellarError, InvalidRequestError, Sandbox, SandboxGoneError, UnreachableError
from support import free_port, output_of, python, serve, wait_for

START = """
import os, signal, threading, time
from cellar import Sandbox, UnreachableError, _private
sandbox = Sandbox(flags=FLAGS)
server = _private.find(tuple(FLAGS))
""".replace("FLAGS", "['--preload', 'json']")


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) == 0


def test_a_shared_server_by_argument_or_variable(shared, make, monkeypatch):
    sandbox = make(**shared)
    assert sandbox.id not in [info.id for info in Sandbox.list_all()]
    monkeypatch.setenv("CELLAR_URL", shared["url"] + "/")
    monkeypatch.setenv("CELLAR_TOKEN", shared["token"] + "\n")
    assert Sandbox.connect(sandbox.id).run_code("1 + 1").text == "2"


def test_only_a_private_server_lets_limits_be_raised(shared, make):
    with pytest.raises(InvalidRequestError, match="ttl"):
        make(ttl=7200, **shared)
    sandbox = make(ttl=7200, timeout=100)
    assert sandbox.info().limits["ttl_seconds"] == 7200
    assert sandbox.run_code("1", timeout=300).ok
    assert sandbox.run_code("1", timeout=sys.maxsize).ok


def test_a_full_server_says_when_to_try_again():
    with serve("--max-sandboxes", "1", "--preload", "json") as server, Sandbox(**server):
        with pytest.raises(CapacityError) as caught:
            Sandbox(**server)
        assert caught.value.code == "full" and caught.value.retry_after > 0


def test_mistakes_about_the_server_are_named(shared, make):
    with pytest.raises(CellarError) as caught:
        make(url=shared["url"], token="wrong")
    assert caught.value.code == "unauthorized"
    with pytest.raises(UnreachableError, match="check that the server is running"):
        make(url=f"http://127.0.0.1:{free_port()}", token="t")
    for options, message in [
        ({"url": shared["url"]}, "CELLAR_TOKEN"),
        ({"url": "localhost:8700", "token": "t"}, "http://"),
        ({"url": "", "token": "t"}, "http://"),
        ({**shared, "packages": ["pandas"]}, "environment="),
        ({"token": "t"}, "pass url="),
        ({"packages": "pandas"}, "give a list"),
        ({"key": "\ud800"}, "names the conversation"),
        ({"tll": 5}, "no option 'tll'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make(**options)


@pytest.mark.parametrize(("status", "body"), [(200, "{}"), (200, ""), (401, "no such TOKEN"), (500, "[]")])
def test_another_service_is_named_and_shows_no_token(status, body):
    class Service(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Content-Type", "application/problem+json")
            self.end_headers()
            self.wfile.write(body.replace("TOKEN", self.headers["Authorization"]).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.handle_request).start()
        with pytest.raises(CellarError, match="check the URL") as caught:
            Sandbox(url=f"http://127.0.0.1:{service.server_port}", token="secret-token")
    assert "secret-token" not in str(caught.value)


def test_a_private_server_that_cannot_start_says_why(make, monkeypatch, tmp_path):
    with pytest.raises(UnreachableError, match="no-such-flag"):
        make(flags=["--no-such-flag"])
    with pytest.raises(UnreachableError, match="not a plain requirement"):
        make(packages=["--pre"])
    monkeypatch.delenv("CELLAR_BIN")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnreachableError, match="no cellar binary"):
        make(flags=["--ttl", "1m"])


def test_lookups_reach_every_private_server():
    with Sandbox("twin", flags=["--preload", "csv"]) as first, Sandbox("twin", flags=["--preload", "json"]) as second:
        first.run_code("x = 1")
        second.run_code("x = 2")
        assert [Sandbox.connect(each.id).run_code("x").text for each in (first, second)] == ["1", "2"]
        assert [info.id for info in Sandbox.list_all("twin")] == [first.id, second.id]
        assert [info.id for info in Sandbox.list_all("twin", flags=["--preload", "json"])] == [second.id]
    with pytest.raises(SandboxGoneError):
        Sandbox.connect(first.id)


def test_a_misspelt_name_is_told_the_right_ones(make):
    with pytest.raises(TypeError, match="memory_bytes"):
        make(limits={"memory": 1})
    with pytest.raises(TypeError, match="cwd"):
        make().exec("ls", dir="a")


def test_threads_share_one_private_server_that_outlives_them():
    flags = ["--preload", "csv"]
    with ThreadPoolExecutor(4) as threads:
        sandboxes = list(threads.map(lambda _: Sandbox(flags=flags), range(4)))
    assert {info.id for info in Sandbox.list_all(flags=flags)} == {sandbox.id for sandbox in sandboxes}
    assert all(sandbox.run_code("1").ok for sandbox in sandboxes)


@pytest.mark.parametrize("killed", [False, True])
def test_a_private_server_ends_with_the_process(killed):
    with python("-c", START + "print(server.url, flush=True); input()", stdin=subprocess.PIPE) as process:
        url = process.stdout.readline().strip()
        assert listening(url)
        if killed:
            process.kill()
        else:
            process.communicate("\n")
    wait_for(lambda: not listening(url))


def test_ctrl_c_stops_the_cell_and_spares_the_server():
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    sandbox.run_code("x = 1; print(flush=True)\\nwhile True: pass", on_stdout=lambda _: print(flush=True))
except KeyboardInterrupt:
    print(sandbox.run_code("x").text)
"""
    with python("-c", START + script, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "1\n"


def test_a_private_server_that_dies_is_replaced():
    script = """
server._process.kill()
server._process.wait()
try:
    sandbox.run_code("1")
except UnreachableError:
    print(Sandbox(flags=["--preload", "json"]).run_code("2").text)
"""
    assert output_of("-c", START + script) == "2\n"


def test_a_forked_child_leaves_the_parents_server_alone():
    script = """
if os.fork() == 0:
    raise SystemExit(sandbox.run_code("x = 3").error)
os.wait()
print(sandbox.run_code("x").text)
"""
    assert output_of("-W", "ignore", "-c", START + script) == "3\n"


def test_a_proxy_never_sees_a_local_server():
    script = f"""
import os
os.environ["HTTP_PROXY"] = "http://127.0.0.1:{free_port()}"
{START}
import httpx
try:
    httpx.get(server.url + "/healthz")
except httpx.ConnectError:
    print(sandbox.run_code("1").text)
"""
    assert output_of("-c", script) == "1\n"


def test_the_tests_own_guard_reports_other_hosts(network_log):
    # This raises the event alone: nothing is looked up.
    sys.audit("socket.getaddrinfo", "localhost", 80, 0, 0, 0)
    assert not network_log.exists()
    script = "import sys\ntry: sys.audit('socket.getaddrinfo', 'x.invalid', 80, 0, 0, 0)\nexcept OSError: pass"
    output_of("-c", script)
    assert "x.invalid" in network_log.read_text()
    network_log.unlink()


def test_a_private_server_installs_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("CELLAR_PRELOAD", "json")
    wheel = tmp_path / "cellar_test_answer-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("answer.py", "VALUE = 42")
        archive.writestr(
            "cellar_test_answer-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: cellar-test-answer\nVersion: 1\n",
        )
        archive.writestr("cellar_test_answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("cellar_test_answer-1.dist-info/RECORD", "")
    with Sandbox(packages=["cellar-test-answer==1"]) as sandbox, Sandbox() as plain:
        assert sandbox.run_code("import answer; answer.VALUE").text == "42"
        assert plain.run_code("import answer").error.name == "ModuleNotFoundError"


def test_https_checks_the_certificate(tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "pem")
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)
    with serve("--tls-cert", pem, "--tls-key", pem, "--preload", "json") as server:
        with pytest.raises(UnreachableError, match="CERTIFICATE_VERIFY_FAILED"):
            Sandbox(**server)
        assert Sandbox(**server, ssl_context=trusting).run_code("1").ok
