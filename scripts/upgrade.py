"""Stores things with a release, and uses them with another build: upgrade.py COMMIT CELLAR.

The pods need `scripts/rig-kubernetes run`.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parent.parent
_TOKEN = "a-token-for-the-upgrade"
Call = Callable[..., Any]


def want(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"FAIL  {what}: got {got!r}, want {wanted!r}")
    print(f"ok    {what}")


def build(commit: str, folder: Path) -> str:
    folder.mkdir()
    source = subprocess.run(["git", "-C", _ROOT, "archive", commit], check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    subprocess.run(["go", "build", "-C", folder, "-o", "cellar", "./cmd/cellar"], check=True)
    return f"{folder}/cellar"


@contextmanager
def serving(cellar: str, *flags: str) -> Iterator[Call]:
    command, env = [cellar, "serve", "--listen=127.0.0.1:0", *flags], {**os.environ, "CELLAR_TOKEN": _TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        url = server.stdout.readline().split()[-1]

        def call(path: str, method: str = "POST", **body: object) -> Any:
            headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}
            content = json.dumps(body).encode() if body else None
            request = urllib.request.Request(url + path, content, headers, method=method)
            with urllib.request.urlopen(request, timeout=300) as answer:
                return json.load(answer) if "json" in answer.headers.get("Content-Type", "") else answer.read()

        try:
            yield call
        finally:
            server.terminate()


def sandbox(call: Call, **options: object) -> str:
    return f"/v1/sandboxes/{call('/v1/sandboxes', key='chat/ü 1', **options)['id']}"


def files(old: str, new: str, work: Path) -> None:
    flags = ("--preload=", f"--workspace-dir={work}/workspaces", f"--artifact-dir={work}/artifacts")
    append = "with open('notes.txt', 'a') as file: file.write('.')"
    with serving(old, *flags) as call:
        for _ in range(2):
            call(f"{sandbox(call)}/run", code=append, save_artifacts=True)
    with serving(new, *flags, f"--state-dir={work}/state") as call:
        result = call(f"{sandbox(call)}/run", code=f"{append}\nopen('notes.txt').read()", save_artifacts=True)
        want("a lasting workspace", result.get("text"), "'...'")
        last = result["artifacts"][0]["version"]
        route = "/v1/artifacts/notes.txt?key=chat%2F%C3%BC+1&version="
        versions = [call(f"{route}{last - back}", "GET") for back in (2, 1, 0)]
        want("an artifact's versions", versions, [b".", b"..", b"..."])


class Model(BaseHTTPRequestHandler):
    """Runs a question as code, and then answers with all the results that it has been sent."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages = request["messages"]
        if messages[-1]["role"] == "tool":
            results = [each["content"] for each in messages if each["role"] == "tool"]
            reply: dict[str, object] = {"content": json.dumps(results)}
        else:
            question = messages[-1]["content"]
            code = (question if isinstance(question, str) else question[-1]["text"]).splitlines()[-1]
            function = {"name": "run_python", "arguments": json.dumps({"code": code})}
            reply = {
                "tool_calls": [{"index": 0, "id": f"call{len(messages)}", "type": "function", "function": function}]
            }
        form = "delta" if request.get("stream") else "message"
        choice = {"index": 0, form: {"role": "assistant", **reply}, "finish_reason": "stop"}
        text = json.dumps({"id": "reply", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {text}\n\ndata: [DONE]\n\n" if request.get("stream") else text).encode())

    def log_message(self, *_: object) -> None:
        pass


def conversation(old: str, new: str, work: Path) -> None:
    with HTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        env = {**os.environ, "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1", "OPENAI_API_KEY": "static"}
        flags = ("--model=openai:scripted", "--preload=", f"--conversation={work}/chat.json", f"--out={work}/out")
        for cellar, code in ((old, "111 * 111"), (new, "222 * 222")):
            answer = subprocess.run([cellar, "ask", code, *flags], env=env, check=True, stdout=subprocess.PIPE).stdout
    want("a conversation", [result in answer.splitlines()[-1] for result in (b"12321", b"49284")], [True, True])


def pods(old: str, new: str) -> None:
    manifest = _ROOT / "deploy/kubernetes/sandboxes.yaml"
    kubectl = [f"{_ROOT}/scripts/rig-kubernetes", "kubectl", "--namespace=cellar-sandboxes"]
    subprocess.run([*kubectl, "apply", "-f", manifest], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([*kubectl, "wait", "--for=create", "serviceaccount/default"], check=True, stdout=subprocess.DEVNULL)
    flags = ["--backend=kubernetes", f"--kubeconfig={os.environ['CELLAR_TEST_KUBECONFIG']}"]
    flags += ["--image=cellar.test/python:bare", "--kube-reserve=0.005"]
    try:
        with serving(old, *flags) as earlier, serving(new, *flags) as later:
            path = sandbox(earlier, env={"GIVEN": "1"})
            earlier(f"{path}/run", code="import os\nkept = open('file', 'w').write('text')")
            want("a pod's key", sandbox(later), path)
            want("a pod's variables", later(f"{path}/run", code="kept, os.environ['GIVEN']").get("text"), "(4, '1')")
            want("a pod's files", later(f"{path}/shell", command="cat file")["stdout"], "text")
            given = "import os\nos.environ['GIVEN'], os.listdir()"
            for who, resetter, user in (("this build", later, earlier), ("the release", earlier, later)):
                resetter(f"{path}/reset")
                want(f"a pod that {who} has reset", user(f"{path}/run", code=given).get("text"), "('1', [])")
    finally:
        subprocess.run([*kubectl, "delete", "-f", manifest, "--wait=false"], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        old, new = build(sys.argv[1], work / "release"), os.path.abspath(sys.argv[2])
        files(old, new, work)
        conversation(old, new, work)
        pods(old, new)


if __name__ == "__main__":
    main()
