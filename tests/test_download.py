"""Against a server of our own, on loopback."""

import hashlib
import io
import json
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import edit, jpeg, write

from uavbench.data.cards import Download, load_card
from uavbench.util.files import value_digest


def archive(seed=0):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as zipped:
        zipped.writestr("padding.bin", np.random.default_rng(seed).bytes(500_000))
        for number, split in enumerate(["train", "val", "test"]):
            zipped.writestr(f"set/images/{split}/a.jpg", jpeg(number * 50))
            zipped.writestr(f"set/labels/{split}/a.txt", "0 0.5 0.5 0.2 0.2")
    return packed.getvalue()


CONTENT, REPACKED = archive(), archive(1)


class Handler(BaseHTTPRequestHandler):
    """Acts out the server's script, one step for each request; the last step repeats."""

    def do_GET(self):
        server = self.server
        step = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        server.requests.append((self.path, start))
        content = step.get("content", CONTENT)
        tag = step.get("tag")
        if step.get("ignores_ranges") or self.headers.get("If-Range", tag) != tag:
            start = 0
        self.send_response(step.get("status") or (416 if start >= len(content) else 206 if start else 200))
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if tag:
            self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(content[start:][: step.get("sends")])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.delenv("UAVBENCH_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("uavbench.data.importing.download.PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.script, running.requests = [{}], []
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        write_card(running)
        yield running
        running.shutdown()


def write_card(server, mirrors=1, checksum=True):
    download = {
        "file": "set.zip",
        "urls": [f"http://127.0.0.1:{server.server_port}/{n}" for n in range(mirrors)],
    }
    if checksum:
        download |= {"sha256": hashlib.sha256(CONTENT).hexdigest(), "size": len(CONTENT)}
    write("card.yaml", json.dumps({"format": "yolo", "classes": ["car"], "downloads": [download]}))


@pytest.fixture
def prepare(cli):
    return lambda status=0: cli("data", "prepare", "card.yaml", "--json", status=status)


def test_run_downloads_once_and_dry_run_never(server, cli, prepare):
    edit("suite.yaml", "tiny.yaml", "card.yaml")
    assert "card will be downloaded" in cli("run", "suite.yaml", "--dry-run").out
    assert not server.requests
    cli("run", "suite.yaml", "--set", "epochs=1")
    assert prepare().json["splits"]["test"]["boxes"] == 1
    assert len(server.requests) == 1


def test_resumes_for_as_long_as_it_gets_further(server, prepare):
    server.script = [{"sends": 70_000}]
    prepare()
    assert [start for _, start in server.requests] == list(range(0, len(CONTENT), 2**16))


def test_resumes_in_a_later_command_and_from_another_mirror(server, prepare):
    server.script = [{"sends": 200_000}, {"status": 503}]
    assert "503" in prepare(status=2).err
    write_card(server, mirrors=2)
    server.script = [{"status": 404}, {}]
    prepare()
    assert server.requests[-2:] == [("/0", 3 * 2**16), ("/1", 3 * 2**16)]


@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize(
    "script",
    [
        [{"status": 503}, {"status": 429}, {}],
        [{"sends": 200_000}, {"ignores_ranges": True}],
        [{"sends": 200_000, "content": archive(1), "tag": '"old"'}, {"tag": '"new"'}],
        [{"sends": 200_000, "content": archive(1)}, {}],
    ],
    ids=["busy", "no ranges", "replaced", "replaced silently"],
)
def test_the_file_arrives_whole(server, prepare, home, script, checksum):
    write_card(server, checksum=checksum)
    server.script = list(script)
    prepare()
    assert [path.read_bytes() for path in home.glob("downloads/*/[!.]*")] == [CONTENT]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"content": b"\n<!DOCTYPE html><title>Quota exceeded</title>"}, "a web page in place of the file"),
        ({"status": 403}, "answered 403"),
        ({"content": archive(1)}, "its SHA-256 is"),
        ({"content": CONTENT * 3}, "far larger"),
        ({"sends": 0}, "broke off"),
    ],
)
def test_a_refusal_says_what_to_fetch_by_hand(server, prepare, cli, step, message):
    server.script = [step]
    said = prepare(status=2).err
    assert message in said
    assert "Could not get set.zip" in said
    assert "uavbench data prepare card.yaml --from" in said
    write(said.split("save it as ")[1].splitlines()[0], CONTENT)
    assert prepare().json["splits"]["train"]["boxes"] == 1


def add_mirror(server, content):
    card = json.loads(Path("card.yaml").read_text())
    own = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
    card["downloads"][0]["urls"].append({"url": f"http://127.0.0.1:{server.server_port}/own", **own})
    write("card.yaml", json.dumps(card))


def test_a_mirror_is_held_to_its_own_checksum_and_resumes_no_other_bytes(server, prepare, home):
    add_mirror(server, REPACKED)
    server.script = [{"sends": 200_000}, {"status": 403}, {"content": REPACKED}]
    prepare()
    assert server.requests[-1] == ("/own", 0)
    assert [path.read_bytes() for path in home.glob("downloads/*/[!.]*")] == [REPACKED]


def test_a_mirror_with_other_bytes_than_its_own_is_refused(server, prepare):
    add_mirror(server, REPACKED)
    server.script = [{"status": 403}, {"content": archive(2)}]
    assert f"not {hashlib.sha256(REPACKED).hexdigest()}" in prepare(status=2).err


def test_a_new_mirror_leaves_the_prepared_copy_as_it_is(server, prepare, home):
    before = prepare().json
    shutil.rmtree(home / "downloads")
    add_mirror(server, REPACKED)
    assert prepare().json == before
    assert len(server.requests) == 1


def test_visdrones_test_dev_has_two_checksums_and_keeps_its_folder():
    download = load_card("visdrone").facts.downloads[2]
    assert [(mirror.size, mirror.sha256[:8]) for mirror in download.mirrors] == [
        (311_251_787, "b28a94b0"),
        (311_251_787, "b28a94b0"),
        (311_045_829, "78b0c507"),
    ]
    assert download.key == value_digest(download.mirrors[0].sha256)
    assert Download(file="a.zip", urls=["http://127.0.0.1/a"]).key == value_digest("http://127.0.0.1/a")


@pytest.mark.parametrize(
    ("download", "message"),
    [
        ("urls: [set.zip]", "card.yaml:3: downloads.0.urls.0"),
        ("urls: [{url: 'http://127.0.0.1/a', sha265: x}]", "did you mean 'sha256'?"),
        (f"size: 1, urls: [{{url: 'http://127.0.0.1/a', sha256: {'a' * 64}}}]", "have no effect"),
    ],
)
def test_a_faulty_mirror_is_named(project, prepare, download, message):
    write("card.yaml", f"format: yolo\nclasses: [car]\ndownloads: [{{file: set.zip, {download}}}]")
    assert message in prepare(status=2).err


def test_no_network(server, prepare):
    server.shutdown()
    server.server_close()
    assert "no connection" in prepare(status=2).err


def test_nothing_is_asked_for_without_room_or_when_offline(server, prepare, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=len(CONTENT)))
    assert "more than is free" in prepare(status=2).err
    monkeypatch.setenv("UAVBENCH_OFFLINE", "1")
    assert "--from" in prepare(status=2).err
    assert not server.requests
