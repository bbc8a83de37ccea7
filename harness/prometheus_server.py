"""A Prometheus subprocess."""

import json
import urllib.parse
import urllib.request

from harness.executables import find_executable
from harness.server import ServerProcess


class PrometheusServer(ServerProcess):
    """Scrapes `target_address` (`host:port`) once per second."""

    def __init__(self, directory, target_address):
        super().__init__(directory)
        job = {"job_name": "hnstream", "static_configs": [{"targets": [target_address]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (self.directory / "prometheus.yml").write_text(json.dumps(config))

    def build_command(self):
        return [
            find_executable("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.address}",
        ]

    def run_query(self, expression):
        """Evaluate the PromQL `expression` and return the value of each resulting series."""
        url = f"http://{self.address}/api/v1/query?query={urllib.parse.quote(expression)}"
        with urllib.request.urlopen(url) as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]
