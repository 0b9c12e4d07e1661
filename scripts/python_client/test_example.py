"""The example creates every table, and sees each event once, although the server restarts."""

import json
import subprocess
import sys
import tempfile
import unittest
from contextlib import contextmanager
from pathlib import Path

import create_tables
from server import running
from streambook_client import Client, models
from streambook_client.api.log import dump_log


class Example(unittest.TestCase):
    def setUp(self):
        self.server = self.enterContext(running())
        self.warehouse = Path(self.enterContext(tempfile.TemporaryDirectory()))

    @contextmanager
    def example(self):
        command = [sys.executable, create_tables.__file__, self.server.url, self.warehouse]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout
            finally:
                process.kill()

    def expect_whole_log(self, printed, output):
        """Reads on until the example has printed as many events as the log has."""
        with Client(self.server.url) as client:
            lines = dump_log.sync("default", client=client).payload
        entries = [models.LoggedEntry.from_dict(json.loads(line)) for line in lines]
        logged = [f"{it.index} {event.kind}\n" for it in entries for event in it.events]
        printed += [output.readline() for _ in logged[len(printed) :]]
        self.assertEqual(printed, logged)

    def tables(self):
        lake = create_tables.open_lake(self.warehouse)
        names = [name for it in lake.list_namespaces() for name in lake.list_tables(it)]
        tables = {".".join(name): lake.load_table(name).metadata for name in names}
        for table in tables.values():
            self.assertEqual(table.schema().column_names, ["offset", "payload"])
        return {name: table.table_uuid for name, table in tables.items()}

    def test_follows_through_restarts(self):
        run = self.server.run
        run("table-catalog", "register", "lake", "--type", "iceberg")
        run("policy", "set", "--default", "--catalog", "lake")
        run("stream", "create", "web/clicks-1", "--logical-name", "clicks")
        run("stream", "create", "web/gone")
        run("stream", "drop", "web/gone")
        printed = []
        with self.example() as output:
            self.expect_whole_log(printed, output)
            for name, kill in [("stopped", False), ("killed", True)]:
                run("stream", "create", f"{name}/before")
                self.server.stop(kill=kill)
                run("stream", "create", f"{name}/during")
                self.server.start()
                run("stream", "create", f"{name}/after")
                self.expect_whole_log(printed, output)
        tables = self.tables()
        moments = ["before", "during", "after"]
        expected = [f"{name}.{moment}" for name in ["stopped", "killed"] for moment in moments]
        self.assertCountEqual(tables, ["web.clicks", *expected])

        with self.example() as output:
            self.expect_whole_log([], output)
        self.assertEqual(self.tables(), tables)
