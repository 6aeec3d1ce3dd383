import io
import os
import random
import tarfile

import pytest

from cellar import CellarError, Change, InvalidRequestError, _folders, _server


def test_upload_and_download(sandbox, tmp_path):
    content = random.Random(1).randbytes(5 << 20)
    (tmp_path / "in.bin").write_bytes(content)
    sandbox.upload(tmp_path / "in.bin")
    sandbox.upload(tmp_path / "in.bin", "deep/copy.bin")
    assert sandbox.exec("cmp in.bin deep/copy.bin").ok
    assert sandbox.download("deep/copy.bin", tmp_path) == tmp_path / "copy.bin"
    assert sandbox.download("in.bin", f"{tmp_path}/new/").read_bytes() == content
    assert sandbox.download("in.bin", tmp_path / "named").read_bytes() == content


def tree(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def test_a_folder_goes_in_and_out_with_its_modes(sandbox, tmp_path):
    source = tmp_path / "project"
    (source / "bin/empty").mkdir(parents=True, mode=0o750)
    for name, mode in {"bin/run": 0o755, "données": 0o444, "n" * 200: 0o600}.items():
        (source / name).write_text("#!/bin/sh\necho ran\n")
        (source / name).chmod(mode)
    (source / "short").symlink_to("bin/run")
    os.link(source / "bin/run", source / "twin")
    for path in (None, None, ".", "/tmp/a b"):
        sandbox.upload(source, path)
    assert sandbox.exec("project/short && ./twin && '/tmp/a b/short'").stdout == "ran\n" * 3
    assert tree(sandbox.download("project", tmp_path / "back")) == tree(source)
    assert sandbox.download("/tmp/a b/", tmp_path) == tmp_path / "a b"
    sandbox.exec("ln -s /tmp out; ln -s ./bin/ untidy; mkfifo pipe; chmod 4777 twin")
    with pytest.warns(UserWarning, match="'out'"):
        whole = sandbox.download(".", tmp_path / "whole")
    assert tree(whole).keys() & {"out", "pipe", "short", "untidy"} == {"short", "untidy"}
    sandbox.exec("chmod 0 twin")
    with pytest.raises(PermissionError, match="twin"):
        sandbox.download(".", tmp_path / "shut")
    assert (whole / "twin").stat().st_mode & 0o7777 == 0o775


def archive(*entries):
    """Each is a name, with a slash for a folder and "->" for a link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for text in entries:
            name, arrow, target = text.partition("->")
            entry = tarfile.TarInfo(name)
            entry.linkname = target
            entry.type = tarfile.SYMTYPE if arrow else tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            tar.addfile(entry)
    return packed


def test_a_forged_archive_writes_nothing_outside(tmp_path):
    into = tmp_path / "into"
    into.mkdir()
    (into / "old").symlink_to("..")
    for entries in (
        ["../x"],
        [f"{tmp_path}/x"],
        ["l->..", "l/x"],
        ["old/x"],
        ["old/", "old/x"],
        ["a->.", "a/", "a/l->.."],
    ):
        with pytest.raises((CellarError, FileExistsError)):
            _folders.unpack(archive(*entries), into)
    assert _folders.unpack(archive("b/", "b/x", "b/up->..", "chain->b/up/..", "b/out->../.."), into) == [
        "chain",
        "b/out",
    ]
    assert (into / "b/up/b/x").is_file() and list(tmp_path.iterdir()) == [into]


def test_artifacts_outlast_their_sandbox(sandbox):
    for version in (1, 2):
        (saved,) = sandbox.exec(f"mkdir -p o; printf {version} > 'o/a b.csv'", save_artifacts=True).artifacts
    assert (saved.name, saved.version, saved.mime_type, saved.size) == ("o/a b.csv", 2, "text/csv", 1)
    sandbox.kill()
    assert [sandbox.read_artifact(saved.name), sandbox.read_artifact(saved.name, 1)] == [b"2", b"1"]
    assert sandbox.list_artifacts()[-1] == saved
    sandbox.delete_artifact(saved.name)
    assert sandbox.list_artifacts() == []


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


def test_a_watch_gives_each_change_once(sandbox):
    sandbox.make_dir("src/deep")
    watch = sandbox.watch("src", recursive=True)
    sandbox.make_dir("src/deep/er")
    assert watch.changes(wait=600) == [Change("create", "deep/er")]
    assert watch.changes() == []
    watch.close()
    with pytest.raises(FileNotFoundError, match="no such watch"):
        watch.changes()
    watch.close()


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
    with pytest.raises(InvalidRequestError, match="disk limit"):
        sandbox.download(".", tmp_path / "all")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", ["..", "../", "a/../..", ".", "../kernels/default"])
def test_a_path_cannot_lead_to_another_route(sandbox, path):
    sandbox.run_code("x = 1")
    with pytest.raises(InvalidRequestError):
        sandbox.remove_file(path)
    assert sandbox.run_code("x").text == "1"


def test_a_route_never_ends_in_z_which_cloud_run_keeps():
    assert _server.file_route("z/a.gz") == "/files/z/a.g%7A"
