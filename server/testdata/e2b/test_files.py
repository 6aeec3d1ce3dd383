import io
import random
import urllib.error
import urllib.request

import e2b
import pytest
from support import PATIENCE, serve


def test_every_way_of_writing_keeps_the_bytes(sandbox):
    content = random.Random(1).randbytes(3 << 20)
    for name, data, options in [
        ("form", content, {}),
        ("packed", content, {"gzip": True}),
        ("streamed", io.BytesIO(content), {}),
    ]:
        assert sandbox.files.write(f"in/{name}", data, **options).path == f"/home/user/in/{name}"
        assert sandbox.files.read(f"~/in/{name}", format="bytes") == content


def test_several_files_keep_their_folders_and_names(sandbox):
    names = ["/home/user/a/b/one.txt", '/tmp/"two" é; 100%.txt', "/workspace/c/back\\slash"]
    written = sandbox.files.write_files([{"path": name, "data": name} for name in names])
    assert [each.path for each in written] == [sandbox.files.read(name) for name in names] == names
    assert [each.path for each in sandbox.files.list("/workspace", depth=2)] == ["/workspace/c", names[2]]


def test_folders_and_entries(sandbox):
    files = sandbox.files
    assert files.make_dir("a/b") and not files.make_dir("a/b")
    files.write("a/b/note", "text")
    assert [(each.path, each.type) for each in files.list("a")] == [("/home/user/a/b", e2b.FileType.DIR)]
    moved = files.rename("a/b/note", "/tmp/new/note")
    assert (moved.name, moved.size, moved.owner, moved.permissions) == ("note", 4, "user", "-rw-r--r--")
    assert files.exists("/tmp/new/note") and not files.exists("a/b/note")
    for wrong in (files.make_dir, files.list):
        with pytest.raises(e2b.InvalidArgumentException, match="not a directory"):
            wrong("/tmp/new/note")
    assert not files.exists("/tmp/new/note/below")
    files.remove("a")
    files.remove("a")
    for missing in (files.read, files.list, files.get_info):
        with pytest.raises(e2b.FileNotFoundException):
            missing("a")


def test_links_are_followed_within_the_three_folders(sandbox):
    files = sandbox.files
    files.write("/tmp/real/note", "old")
    sandbox.commands.run("ln -s /tmp/real folder; ln -s folder/note link; ln -s /etc/passwd out; ln -s loop loop")
    files.write("link", "new")
    assert files.read("folder/note") == files.read("/tmp/real/note") == "new"
    info = files.get_info("link")
    assert (info.type, info.symlink_target) == (e2b.FileType.FILE, "/tmp/real/note")
    assert [each.path for each in files.list("folder")] == ["/home/user/folder/note"]
    for name, cause in [("out", "do not reach"), ("../../etc/passwd", "do not reach"), ("loop", "40 links")]:
        with pytest.raises(e2b.InvalidArgumentException, match=cause):
            files.read(name)
    files.remove("folder")
    assert files.exists("/tmp/real/note")


def test_metadata_goes_with_its_file(sandbox):
    metadata = {"source": 'it\'s "ours"'}
    assert sandbox.files.write("a/one", "1", metadata=metadata).metadata == metadata
    sandbox.commands.run("mv a/one a/two")
    assert [each.metadata for each in sandbox.files.list("a")] == [metadata]
    sandbox.files.write("a/two", "2")
    assert sandbox.files.get_info("a/two").metadata is None


def test_only_the_user_user(sandbox):
    sandbox.files.write("note", "text", user="user")
    for call in (sandbox.files.read, sandbox.files.exists, sandbox.commands.run):
        with pytest.raises(e2b.InvalidArgumentException, match='the user "root"'):
            call("note", user="root")


def test_signed_urls(sandbox):
    def call(url, data=None):
        with urllib.request.urlopen(url, data, PATIENCE) as response:
            return response.read()

    call(sandbox.upload_url("a b.txt", use_signature_expiration=600), b"text")
    assert call(sandbox.download_url("a b.txt")) == b"text"
    for url in (sandbox.download_url("a b.txt", use_signature_expiration=-5), sandbox.upload_url("a b.txt")):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            call(url)


def test_a_full_disk_is_reported_and_leaves_the_old_file():
    with serve("--disk", "8MiB", "--preload", "json") as server, e2b.Sandbox.create(**server) as sandbox:
        sandbox.files.write("data", "old")
        for options in ({}, {"gzip": True}):
            with pytest.raises(e2b.NotEnoughSpaceException):
                sandbox.files.write("data", bytes(20 << 20), **options)
        assert sandbox.files.read("data") == "old"


@pytest.mark.parametrize("sdk", ["blocking"], indirect=True)  # the async one streams, as JavaScript's does
def test_a_watch_reports_uploads_as_e2b_does(sandbox):
    sandbox.files.make_dir("watched")
    watch = sandbox.files.watch_dir("watched", include_entry=True)
    sandbox.files.write("watched/a", "1")
    events = [(each.type.name, each.name, each.entry.path) for each in watch.get_new_events()]
    assert events == [(kind, "a", "/home/user/watched/a") for kind in ("CREATE", "CHMOD", "WRITE")]
    watch.stop()
    with pytest.raises(e2b.NotFoundException):
        sandbox.files.watch_dir("absent")
