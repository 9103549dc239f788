import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from zipfile import ZipFile

import pytest

import amhr
from amhr.data.fetch import ARCHIVES
from tests.data.formats import blank

NAME = "nwpu-vhr10"
FILES = {
    "NWPU VHR-10 dataset/positive image set/001.jpg": blank(),
    "NWPU VHR-10 dataset/ground truth/001.txt": "(1,2),(30,40),3",
}


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Put an archive at a loopback address in place of the real one. `send` may spoil it on the way."""
    reply = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(reply["status"])
            self.send_header("Content-Length", reply["length"])
            self.end_headers()
            self.wfile.write(reply["body"])

    def publish(files, send=bytes, status=200):
        content = BytesIO()
        with ZipFile(content, "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        body = content.getvalue()
        reply.update(status=status, length=len(body), body=send(body))
        url = f"http://127.0.0.1:{server.server_port}/data.zip"
        monkeypatch.setitem(ARCHIVES, NAME, replace(ARCHIVES[NAME], url=url, md5=hashlib.md5(body).hexdigest()))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield publish
        server.shutdown()


def test_the_dataset_arrives_with_its_terms_and_is_never_overwritten(serve, tmp_path, caplog):
    serve(FILES)
    shown = {}
    folder = amhr.fetch(NAME, progress=lambda task, done, total: shown.update({task: done / total}))
    assert list(tmp_path.iterdir()) == [folder]
    assert amhr.load_dataset(NAME).all[0].objects.labels.tolist() == [3]
    assert shown == {"Downloading bytes": 1, "Unpacking": 1}
    assert "for research only" in caplog.text
    assert "Gong Cheng" in caplog.text
    with pytest.raises(amhr.InputError, match="already exists"):
        amhr.fetch(NAME)


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (FILES, {"send": lambda body: body[:100]}, "checksum"),
        (FILES, {"status": 404}, "could not be downloaded: HTTP Error 404"),
        (FILES | {"../../escaped.txt": ""}, {}, "would lie outside"),
        ({"other/a.txt": ""}, {}, "has no 'NWPU VHR-10 dataset'"),
    ],
)
def test_a_bad_download_leaves_nothing(serve, tmp_path, files, options, cause):
    serve(files, **options)
    with pytest.raises(amhr.InputError, match=cause):
        amhr.fetch(NAME)
    assert not list(tmp_path.iterdir())


def test_an_unknown_name_is_refused():
    with pytest.raises(amhr.InputError, match="Did you mean 'nwpu-vhr10'"):
        amhr.fetch("nwpu-vhr")
