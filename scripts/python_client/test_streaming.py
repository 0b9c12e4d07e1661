"""The generated client can call the streaming routes, and their lines are as the document says."""

import io
import json
import unittest
from contextlib import closing
from datetime import datetime, timedelta, timezone
from http.client import HTTPConnection
from pathlib import Path

from jsonschema import Draft202012Validator
from server import running
from streambook_client import Client, models
from streambook_client.api.batches import batch, commit_atomically
from streambook_client.api.browse import get_record, list_paths
from streambook_client.api.log import diff, dump_log
from streambook_client.api.streams import list_stream_records
from streambook_client.api.tables import list_tables
from streambook_client.api.watches import watch
from streambook_client.types import File

TENANT = "default"
DOCUMENT = json.loads(Path("openapi.json").read_text())
OPERATIONS = {it["operationId"]: it for path in DOCUMENT["paths"].values() for it in path.values()}
CLICKS = models.StreamIdentifier(namespace="web", name="clicks")
FEED = {"exchange": "x", "market_type": "spot", "symbol": "s", "datatype": "d"}
NOON = datetime(2024, 3, 15, 14, tzinfo=timezone(timedelta(hours=2)))
NOON_MS = 1_710_504_000_000
LAKE = models.TableCatalog(name="lake", type_=models.TableCatalogType.ICEBERG)
LINES = [
    models.BatchLineRegisterTableCatalog(catalog=LAKE),
    models.BatchLineSetClusterDefaultMaterialization(policy=models.Policy(catalog_ref="lake")),
    models.BatchLineCreateNamespace(name="web", idempotency_key="once"),
    models.BatchLineCreateStream(id=CLICKS, partitions=2),
    models.BatchLineAppend(id=CLICKS, partition=0, payload="first", event_times=[NOON]),
    models.BatchLineDeclare(**FEED, is_active=1, stream="web/clicks"),
    models.BatchLineObserve(**FEED, row_count=1, first_seen_ms=NOON, last_seen_ms="now"),
    models.BatchLineKvPut(key="k", value="v"),
    models.BatchLineDropStream(id=models.StreamIdentifier(namespace="web", name="gone")),
    models.BatchLineLoadStream(id=CLICKS),
    models.BatchLineListStreamRecords(prefix="c"),
    models.BatchLineSetNamespaceMaterialization(
        namespace="web", policy=models.Policy(catalog_ref="unregistered")
    ),
    models.BatchLineClearNamespaceMaterialization(namespace="web"),
    models.BatchLineCreateNamespace(name="web"),
]


def item_schema(message):
    return next(iter(message["content"].values())).get("x-item-schema")


def json_lines(file):
    return [json.loads(line) for line in file.payload]


def event_data(lines):
    return (json.loads(it.removeprefix("data:")) for it in lines if it.startswith("data:"))


def as_file(items):
    return File(io.BytesIO("".join(json.dumps(it) + "\n" for it in items).encode()))


class Streaming(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.client = cls.enterClassContext(Client(cls.enterClassContext(running()).url))
        cls.http = cls.client.get_httpx_client()
        cls.sent = [line.to_dict() for line in LINES]
        answer = batch.sync(TENANT, client=cls.client, body=as_file(cls.sent), warnings=True)
        cls.answers = json_lines(answer)

    def validate(self, message, items):
        schema = item_schema(message) | {"components": DOCUMENT["components"]}
        validator = Draft202012Validator(schema)
        self.assertTrue(items)
        self.assertFalse(validator.is_valid({"unrelated": 1}))
        for item in items:
            validator.validate(item)

    def tail(self):
        """Returns an entry, and the problem that follows the drop of its stream."""
        stream = f"/v1/tenants/{TENANT}/namespaces/tail/streams"
        self.http.post(stream, json={"name": "it"}).raise_for_status()
        self.http.post(f"{stream}/it/entries", json={"payload": "x"}).raise_for_status()
        with self.http.stream("GET", f"{stream}/it/tail?offset=0") as response:
            events = event_data(response.iter_lines())
            entry = next(events)
            self.http.delete(f"{stream}/it").raise_for_status()
            trailer = next(events)
        self.assertEqual(models.PartitionEntry.from_dict(entry).payload, "x")
        self.assertEqual(models.ErrorTrailer.from_dict(trailer).problem.status, 410)
        return [entry, trailer]

    def consume(self):
        """Returns the first batch. httpx cannot read while it sends, so this does without it."""
        replies = [models.ConsumerReplyReceipt(receipt="r").to_dict(), "done", "stop"]
        self.validate(OPERATIONS["Consume"]["requestBody"], replies)
        url = self.http.base_url
        connection = self.enterContext(closing(HTTPConnection(url.host, url.port)))
        connection.putrequest("POST", f"/v1/tenants/{TENANT}/consumers/c/run")
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders()
        with connection.getresponse() as response:
            line = json.loads(response.readline())
        self.assertEqual(models.ConsumerBatch.from_dict(line).envelopes[0].index, 1)
        return [line]

    def test_every_streamed_answer_fits_its_schema(self):
        client = self.client
        answers = {
            "Batch": self.answers,
            "Tail": self.tail(),
            "Consume": self.consume(),
            "Diff": json_lines(diff.sync(TENANT, client=client, from_=0)),
            "DumpLog": json_lines(dump_log.sync(TENANT, client=client)),
            "ListPaths": json_lines(list_paths.sync(TENANT, client=client, recursive=True)),
            "ListTables": json_lines(list_tables.sync(TENANT, client=client)),
            "Watch": list(event_data(watch.sync(TENANT, client=client, follow=False).split("\n"))),
        }
        streamed = [name for name, it in OPERATIONS.items() if item_schema(it["responses"]["200"])]
        self.assertCountEqual(answers, streamed)
        for name, items in answers.items():
            with self.subTest(name):
                self.validate(OPERATIONS[name]["responses"]["200"], items)

    def test_batch(self):
        self.validate(OPERATIONS["Batch"]["requestBody"], self.sent)
        *successes, failure = [it for it in self.answers if "ok" in it]
        results = [models.BatchSuccess.from_dict(it).result for it in successes]
        self.assertEqual(len(results), len(LINES) - 1)
        self.assertEqual(models.StreamMetadata.from_dict(results[3]).identifier, CLICKS)
        self.assertEqual(models.BatchFailure.from_dict(failure).error.code, "already_exists")
        warnings = [models.BatchWarning.from_dict(it) for it in self.answers if "ok" not in it]
        self.assertTrue(any("unregistered" in it.warning for it in warnings))

    def test_atomic_takes_the_same_lines(self):
        other = models.StreamIdentifier(namespace="shop", name="clicks")
        body = models.CommitAtomicallyBody(operations=[models.BatchLineCreateStream(id=other)])
        commit_atomically.sync(TENANT, client=self.client, body=body)
        page = list_stream_records.sync(TENANT, client=self.client, prefix="cl")
        self.assertEqual([it.identifier for it in page.items], [other, CLICKS])

    def test_each_record_is_decoded_as_its_own_type(self):
        changes = json_lines(diff.sync(TENANT, client=self.client, from_=0))
        types = {type(models.Change.from_dict(it).after).__name__ for it in changes}
        kinds = "Policy TableCatalog Namespace StreamMetadata Tombstone Feed KvRecord"
        self.assertLessEqual(set(kinds.split()), types)
        stream = get_record.sync(TENANT, client=self.client, path="/streams/web/clicks")
        self.assertIsInstance(stream, models.StreamMetadata)

    def test_log_takes_a_datetime(self):
        self.assertEqual(json_lines(dump_log.sync(TENANT, client=self.client, until=NOON)), [])
        lines = json_lines(dump_log.sync(TENANT, client=self.client, since=NOON))
        events = [event for it in lines for event in models.LoggedEntry.from_dict(it).events]
        observed = next(it for it in events if isinstance(it, models.EventObserved))
        self.assertEqual(observed.observation.first_seen_ms, NOON_MS)
