"""A real S3 server, SeaweedFS, with every port on loopback."""

import json
from urllib.request import ProxyHandler, Request, build_opener

from turnstream.local import Process, free_port
from turnstream.local.programs import conda_program

HOST = "127.0.0.1"
KEYS = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up-too"}


class S3(Process):
    """Has the bucket `books`."""

    def __init__(self, folder):
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self.address, self._filer = f"{HOST}:{ports['s3.port']}", f"{HOST}:{ports['filer.port']}"
        credentials = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
        identity = {
            "name": "tests",
            "credentials": [credentials],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "ip": HOST,
            "ip.bind": HOST,
            "dir": folder,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.preStopSeconds": 0,
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [conda_program("weed", "seaweedfs"), "server", *(f"-{k}={v}" for k, v in options.items())]
        super().__init__("SeaweedFS", command, log=folder / "seaweedfs.log")

    def wait_ready(self):
        self.wait_until(lambda: self._answers(self._filer, "/buckets/books/ready", b"."))
        self.wait_until(lambda: self._answers(self.address, "/healthz"))

    def variables(self, address=None):
        """All that a client needs, so that it looks for credentials nowhere else."""
        return KEYS | {
            "AWS_ENDPOINT_URL": f"http://{address or self.address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }

    @staticmethod
    def _answers(address, path, body=None):
        request = Request(f"http://{address}{path}", body, method="PUT" if body else "GET")
        try:
            return build_opener(ProxyHandler({})).open(request, timeout=10).status < 300
        except OSError:
            return False
