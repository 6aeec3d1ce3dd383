import datetime
import http.server
import threading
import uuid

import e2b
import pytest
from support import at_first_output, new_key, own_api, serve, wait_for

ALL_TRAFFIC = "0.0.0.0/0"


def life_left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.timezone.utc)).total_seconds()


def test_a_sandbox_from_creation_to_its_end(sdk, make):
    sandbox = make(metadata={"owner": "ann"}, envs={"COLOUR": "teal"})
    info = sandbox.get_info()
    assert (info.metadata, info.state, info.memory_mb) == ({"owner": "ann"}, "running", 2048)
    assert 200 < life_left(sandbox) <= 300
    sandbox.run_code("x = 42")

    again = sdk.connect(sandbox.sandbox_id)
    assert again.run_code("import os; f'{x} {os.environ[\"COLOUR\"]}'").text == "42 teal"
    assert again.commands.run("echo $COLOUR").stdout == "teal\n"
    assert again.is_running()
    assert again.kill()

    assert not sandbox.is_running()
    assert not sandbox.kill()
    with pytest.raises(e2b.NotFoundException):
        sdk.connect(sandbox.sandbox_id)
    for call in (sandbox.run_code, sandbox.commands.run, sandbox.files.read, sandbox.files.exists):
        with pytest.raises(e2b.TimeoutException, match="was not found"):
            call("x")


def test_the_base_package_works_alone():
    with e2b.Sandbox.create() as sandbox:
        assert sandbox.commands.run("whoami; pwd").stdout == "user\n/home/user\n"


def test_connecting_lengthens_a_life_and_only_set_timeout_shortens_it(sdk, make):
    sandbox = make(timeout=900)
    sdk.connect(sandbox.sandbox_id, timeout=5)
    assert 800 < life_left(sandbox) <= 900
    sdk.connect(sandbox.sandbox_id, timeout=1500)
    assert 1400 < life_left(sandbox) <= 1500
    sandbox.set_timeout(200)
    assert 100 < life_left(sandbox) <= 200


def test_the_timeout_ends_a_busy_sandbox(sandbox):
    shorten = at_first_output(sandbox.set_timeout, 1)
    with pytest.raises(e2b.TimeoutException, match="sandbox was killed"):
        sandbox.run_code("print('begun'); import time; time.sleep(600)", on_stdout=shorten)
    assert not sandbox.is_running()


def test_listing_filters_and_pages(sdk, make):
    group = {"group & co": f"100% {uuid.uuid4()} é+="}
    made = [make(metadata=group).sandbox_id for _ in range(3)]
    make(metadata={"group & co": "another"})
    pages = sdk.list(query=e2b.SandboxQuery(metadata=group), limit=2)
    assert [each.sandbox_id for each in pages.next_items()] == [made[2], made[1]]
    assert [each.sandbox_id for each in pages.next_items()] == [made[0]]
    assert not pages.has_next
    assert sdk.list(query=e2b.SandboxQuery(state=[e2b.SandboxState.PAUSED])).next_items() == []


def test_metrics_show_what_is_used(sandbox):
    sandbox.files.write("large", bytes(3 << 20))
    sample = sandbox.get_metrics()[-1]
    assert 3 << 20 <= sample.disk_used < sample.disk_total == 1 << 30
    assert 0 < sample.mem_used < sample.mem_total == 2 << 30
    assert sandbox.get_metrics(end=sample.timestamp - datetime.timedelta(hours=1)) == []


def test_cellars_own_api_has_the_same_sandboxes(make):
    sandbox = make(metadata={"owner": "ann"})
    listed = {each["id"]: each for each in own_api("GET", "/v1/sandboxes")["sandboxes"]}
    assert listed[sandbox.sandbox_id]["metadata"] == {"owner": "ann"}
    own_api("POST", f"/v1/sandboxes/{sandbox.sandbox_id}/reset")
    assert sandbox.run_code("import os; os.getcwd()").text == "/home/user"
    own_api("DELETE", f"/v1/sandboxes/{sandbox.sandbox_id}")
    wait_for(lambda: not sandbox.is_running())


def test_refusals_at_creation_name_the_cause(sdk):
    for options, cause in [
        ({"template": "desktop"}, 'no template "desktop"'),
        ({"timeout": 86400}, "limit of 1800 s.*--ttl"),
        ({"lifecycle": {"on_timeout": {"action": "pause", "mode": "filesystem"}}}, "does not offer saving files alone"),
        ({"volume_mounts": {"/data": "data"}}, "does not offer volumes"),
        ({"template": "base", "mcp": {"github": {}}}, "does not offer an MCP gateway"),
        ({"network": {"mask_request_host": "a b"}}, "give a host name"),
    ]:
        with pytest.raises(e2b.SandboxException, match=cause):
            sdk.create(**options)
    with pytest.raises(e2b.AuthenticationException, match="E2B_API_KEY"):
        sdk.create(api_key=new_key())


def test_what_is_not_offered_says_so():
    with e2b.Sandbox.create() as sandbox:
        for call, what in [
            (lambda: sandbox.pause(mode="filesystem"), "saving files alone"),
            (lambda: sandbox.create_snapshot(mode="filesystem"), "saving files alone"),
            (lambda: sandbox.set_paused_retention(3600), "a retention time"),
            (lambda: e2b.Template.build(e2b.Template().from_template("base"), "mine"), "template builds"),
            (lambda: e2b.Volume.create("data"), "volumes"),
        ]:
            with pytest.raises(Exception, match=f"Cellar does not offer {what}"):
                call()


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")


def test_a_request_can_narrow_the_operators_network_and_never_widen_it():
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as allowed,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as other,
        serve("--allow-private", f"127.0.0.1:{allowed.server_port}", "--preload", "json") as server,
    ):

        def reaches(site, **options):
            fetch = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:{site.server_port}').read())"
            with e2b.Sandbox.create(**server, **options) as sandbox:
                return "hello" in sandbox.commands.run(f'python -c "{fetch}"; true').stdout

        for site in (allowed, other):
            threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        only = {"deny_out": [ALL_TRAFFIC], "allow_out": ["127.0.0.1"]}
        try:
            assert reaches(allowed)
            assert reaches(allowed, network=only)
            assert not reaches(allowed, allow_internet_access=False)
            assert not reaches(allowed, network={"deny_out": [ALL_TRAFFIC]})
            assert not reaches(other, allow_internet_access=True)
            assert not reaches(other, network=only)
            with pytest.raises(e2b.SandboxException, match="does not offer denying single addresses"):
                reaches(allowed, network={"deny_out": ["127.0.0.1"]})
        finally:
            allowed.shutdown()
            other.shutdown()
