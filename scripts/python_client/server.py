"""A real server on loopback, with a new store. As a script, it prints the OpenAPI document."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import httpx


class Server:
    def __init__(self, store: str) -> None:
        self._command = [os.environ["STREAMBOOK"], "--dir", store]
        subprocess.run([*self._command, "init"], check=True, stdout=subprocess.DEVNULL)
        self.url = "http://127.0.0.1:0"
        self.start()

    def start(self) -> None:
        """Starts it, on the same port as before if it has run already."""
        serve = [*self._command, "serve", "--listen", self.url.removeprefix("http://")]
        self._process = subprocess.Popen(
            serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        assert self._process.stdout
        self.url = self._process.stdout.readline().split()[2]

    def stop(self, *, kill: bool = False) -> None:
        if kill:
            self._process.kill()
        else:
            self._process.terminate()
        self._process.communicate()

    def run(self, *arguments: str) -> None:
        """Runs a command on the store, which works whether or not the server is up."""
        subprocess.run([*self._command, *arguments], check=True, capture_output=True)


@contextmanager
def running() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as directory:
        server = Server(f"{directory}/store")
        try:
            yield server
        finally:
            server.stop()


if __name__ == "__main__":
    with running() as started:
        print(httpx.get(f"{started.url}/openapi.json").raise_for_status().text)
