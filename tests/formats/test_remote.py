"""Zarr on a real S3 server, which the variable MINIO names, and on a web server, on loopback."""

import http.server
import os
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tensorstore
import zarr
from numpy.testing import assert_array_equal


class Minio:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        os.makedirs("server/scans")
        self.start()

    def start(self):
        line = [os.environ["MINIO"], "server", "server", "--quiet", "--address", self.address]
        settings = {"ROOT_USER": "tester", "ROOT_PASSWORD": "a-test-key"}
        settings |= {"BROWSER": "off", "UPDATE": "off"}
        variables = {f"MINIO_{name}": value for name, value in settings.items()}
        self.process = subprocess.Popen(line, env=variables | {"HOME": os.getcwd()})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):
            try:
                return opener.open(f"http://{self.address}/minio/health/cluster").close()
            except OSError:
                time.sleep(0.05)
        raise TimeoutError("the server does not start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def objects(self):
        """The server keeps each object as a folder with this file."""
        found = Path("server/scans").rglob("xl.meta")
        return sorted(str(path.parent.relative_to("server/scans")) for path in found)

    def open(self, key, driver="zarr3", **options):
        place = {"driver": "s3", "bucket": "scans", "path": f"{key}/", "aws_region": "us-east-1"}
        place |= {"endpoint": f"http://{self.address}", "aws_credentials": {"type": "environment"}}
        return tensorstore.open({"driver": driver, "kvstore": place}, **options).result()


@pytest.fixture
def minio(gabion, monkeypatch):
    server = Minio()
    for name, value in {
        "AWS_ENDPOINT": f"http://{server.address}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": "a-test-key",
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    yield server
    server.stop()


def test_s3_is_read_and_written(gabion, minio):
    array = gabion.noise(shape=(40, 150, 140))
    layout = tensorstore.ChunkLayout(read_chunk_shape=[8, 32, 32], write_chunk_shape=[16, 64, 64])
    options = {"create": True, "dtype": array.dtype, "shape": array.shape, "chunk_layout": layout}
    minio.open("a b.zarr", **options)[16:] = array[16:]
    array[:16] = 0
    gabion.reads("s3://scans/a b.zarr", array)
    for driver, version in [("zarr3", 3), ("zarr", 2)]:
        options = ["--levels", 2, "--chunks", 16, "--zarr-version", version, "--ranks", 2]
        key = f"{version}.ome.zarr"
        image = f"s3://scans/{key}"
        gabion("convert", "s3://scans/a b.zarr", image, *options)
        assert_array_equal(minio.open(f"{key}/0", driver).read().result(), array)
        gabion("label", image, f"{image}/labels/x", "--threshold", 99)
        labels = minio.open(f"{key}/labels/x/0", driver).read().result()
        assert_array_equal(labels > 0, array > 99)
        gabion.fails("would be lost", "convert", gabion.saved(array), image)


def test_a_store_on_s3_is_replaced_whole(gabion, minio):
    gabion.write(gabion.noise(), "s3://scans/a.zarr", "--chunks", 8, "--shards", "none")
    gabion.write(np.zeros((11, 37, 70), "u1"), "s3://scans/a.zarr", "--chunks", 8)
    assert minio.objects() == ["a.zarr/zarr.json"]


def test_what_is_wrong_with_an_address_is_named(gabion, minio, monkeypatch):
    gabion.fails("s3://scans/none.zarr", "stats", "s3://scans/none.zarr")
    gabion.fails("Zarr", "convert", gabion.saved(gabion.noise()), "s3://scans/a.npy")
    gabion.fails("NoSuchBucket", "convert", "in.npy", "s3://none/a.zarr")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-key")
    gabion.fails("403", "convert", "in.npy", "s3://scans/a.zarr")
    assert minio.objects() == []


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_server_that_stops_midway_leaves_a_whole_store_or_none(gabion, minio, comes_back):
    array = gabion.noise("u1", (96, 128, 256))
    line = ["convert", gabion.saved(array), "s3://scans/a.zarr", "--chunks=16", "--shards=none"]
    job = subprocess.Popen([os.environ["GABION"], *line], stderr=subprocess.PIPE, text=True)
    while not os.path.exists("server/scans/a.zarr/c"):
        assert job.poll() is None
        time.sleep(0.001)
    minio.stop()
    assert "a.zarr/zarr.json" not in minio.objects()
    if comes_back:
        minio.start()
    message = job.communicate(timeout=100)[1]
    if comes_back and job.returncode == 0:
        assert_array_equal(minio.open("a.zarr").read().result(), array)
        return
    assert job.returncode == 1 and "s3://scans/a.zarr" in message, message
    if not comes_back:
        minio.start()
    gabion.fails("s3://scans/a.zarr", "stats", "s3://scans/a.zarr")
    gabion.write(array[:16] // 100, "s3://scans/a.zarr", "--chunks", 16)
    gabion.reads("s3://scans/a.zarr", array[:16] // 100)


class Files(http.server.SimpleHTTPRequestHandler):
    """Serves the current folder. It answers 500 for a path in `broken`."""

    broken = ()

    def do_GET(self):
        if self.path in self.broken:
            return self.send_error(500)
        return super().do_GET()

    def log_message(self, *_):
        pass


class Ranges(Files):
    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if "Range" not in self.headers or not path.is_file():
            return super().do_GET()
        content = path.read_bytes()
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else len(content) - int(last)
        part = content[start : int(last) + 1 if first and last else None]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return self.wfile.write(part)


@pytest.fixture
def serve(gabion, monkeypatch):
    """Starts a web server with a certificate that the command trusts, and returns its address."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=a"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(f"{request} {extensions}".split(), check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("cert.pem"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    servers = []

    def start(handler):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever).start()
        servers.append(server)
        return f"https://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()


def test_https_is_read_with_its_missing_chunks_and_its_shards(gabion, serve):
    array = gabion.noise()
    array[:4] = 0
    zarr.create_array("a b.zarr", data=array, chunks=(4, 16, 32), zarr_format=2)
    gabion.write(array, "b.ome.zarr", "--chunks", "4,16,32", "--shards", "8,32,64")
    gabion.reads(f"{serve(Files)}/a%20b.zarr", array)
    gabion.reads(f"{serve(Ranges)}/b.ome.zarr/", array)
    gabion.refuses(f"{serve(Files)}/b.ome.zarr", "ange")
    gabion.fails("s3://", "convert", "b.ome.zarr", f"{serve(Files)}/c.zarr")


def test_a_chunk_that_a_server_fails_on_is_no_missing_chunk(gabion, serve):
    zarr.create_array("a.zarr", data=gabion.noise(), chunks=(4, 16, 32))
    handler = type("Broken", (Files,), {"broken": ["/a.zarr/c/1/1/1"]})
    gabion.refuses(f"{serve(handler)}/a.zarr", "c/1/1/1")


def test_a_server_that_is_not_trusted_is_refused(gabion, serve, monkeypatch):
    zarr.create_array("a.zarr", data=gabion.noise())
    monkeypatch.delenv("SSL_CERT_FILE")
    gabion.refuses(f"{serve(Files)}/a.zarr", "certificate")
