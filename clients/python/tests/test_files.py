import io
import os
import random

import pytest

from cellar import InvalidRequestError


def test_upload_and_download(sandbox, tmp_path):
    content = random.Random(1).randbytes(5 << 20)
    (tmp_path / "in.bin").write_bytes(content)
    sandbox.upload(tmp_path / "in.bin")
    sandbox.upload(tmp_path / "in.bin", "deep/copy.bin")
    assert sandbox.exec("cmp in.bin deep/copy.bin").ok
    assert sandbox.download("deep/copy.bin", tmp_path) == tmp_path / "copy.bin"
    assert sandbox.download("in.bin", f"{tmp_path}/new/").read_bytes() == content
    assert sandbox.download("in.bin", tmp_path / "named").read_bytes() == content


def test_awkward_names_and_contents(sandbox):
    for name in ["a b?c#d%2Fe+f.txt", "données/日本.csv", "./dot", "/tmp/t", "/workspace/w", "...", "a\nb"]:
        sandbox.write_file(name, name)
        assert sandbox.run_code(f"print(open({name!r}).read(), end='')").stdout == name
        assert sandbox.read_file(name) == name.encode()
    for content, stored in [(b"", b""), (bytearray(b"\r\n\0"), b"\r\n\0"), (io.BytesIO(b"\xff"), b"\xff")]:
        sandbox.write_file("f", content)
        assert sandbox.read_file("f") == stored
    with pytest.raises(TypeError, match="rb"):
        sandbox.write_file("f", io.StringIO("text"))


def test_listing_and_removing(sandbox):
    sandbox.write_file("a/b.txt", "12345")
    assert [(entry.path, entry.type) for entry in sandbox.list_files()] == [("a", "directory")]
    entry = sandbox.list_files(depth=0)[1]
    assert (entry.path, entry.size) == ("a/b.txt", 5) and entry.modified.tzinfo
    sandbox.remove_file("a")
    assert sandbox.list_files() == []


def test_a_result_lists_the_files_that_were_made(sandbox):
    (file,) = sandbox.exec("printf a,b > t.csv").files
    assert (file.path, file.size, file.mime_type, file.content) == ("t.csv", 3, "text/csv", None)
    files = sandbox.exec("printf c > t.csv; : > z", file_contents=True).files
    assert [file.content for file in files] == [b"c", b""]


def test_a_failed_download_keeps_the_older_file(sandbox, tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(FileNotFoundError, match="missing"):
        sandbox.download("missing", tmp_path / "kept")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept", "old")]


def test_a_download_replaces_only_a_regular_file(sandbox, tmp_path):
    sandbox.write_file("f", "new")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        sandbox.download("f", tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_a_sparse_file_is_read_only_within_the_disk_limit(make, tmp_path):
    limit = 16 << 20
    sandbox = make(limits={"disk_bytes": limit})
    assert sandbox.exec(f"truncate -s {limit} fits; truncate -s {limit + 1} over").ok
    assert len(sandbox.read_file("fits")) == limit
    with pytest.raises(InvalidRequestError, match="disk limit"):
        sandbox.read_file("over")
    with pytest.raises(InvalidRequestError, match="disk limit"):
        sandbox.download("over", tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", ["..", "../", "a/../..", ".", "../kernels/default"])
def test_a_path_cannot_lead_to_another_route(sandbox, path):
    sandbox.run_code("x = 1")
    with pytest.raises(InvalidRequestError):
        sandbox.remove_file(path)
    assert sandbox.run_code("x").text == "1"
