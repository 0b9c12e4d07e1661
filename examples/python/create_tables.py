"""Follows a Streambook server, and creates the Iceberg table that each new stream resolves to.

usage: python create_tables.py URL WAREHOUSE_DIRECTORY

docs/learn/clients.md shows how to generate the package `streambook_client`.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.types import BinaryType, LongType, NestedField
from streambook_client import Client, models
from streambook_client.api.tables import resolve_materialization
from streambook_client.api.watches import watch
from streambook_client.types import UNSET, Unset

TENANT = "default"
COLUMNS = Schema(NestedField(1, "offset", LongType()), NestedField(2, "payload", BinaryType()))


class Unavailable(Exception):
    """The server cannot answer now, but may later."""


def failure(problem: models.Problem) -> Exception:
    is_temporary = problem.status in (429, 503)
    return Unavailable(problem.detail) if is_temporary else RuntimeError(problem.detail)


def poll(
    client: Client, after: str | Unset, min_index: int
) -> Iterator[models.Envelope | models.ProgressMark]:
    """Waits up to ten seconds for the entry `min_index`, and yields all that follows `after`."""
    answer = watch.sync(
        TENANT, client=client, after=after, follow=False, min_index=min_index, wait_ms=10_000
    )
    if isinstance(answer, models.Problem):
        if answer.code == "lagging":
            return
        raise failure(answer)
    for line in (answer or "").split("\n"):
        if not line.startswith("data:"):
            continue
        item = json.loads(line.removeprefix("data:"))
        if "problem" in item:
            raise failure(models.ErrorTrailer.from_dict(item).problem)
        if item["kind"] == "progress":
            yield models.ProgressMark.from_dict(item)
        else:
            yield models.Envelope.from_dict(item)


def create_table(client: Client, lake: Catalog, stream: models.StreamIdentifier) -> None:
    resolved = resolve_materialization.sync(TENANT, stream.namespace, stream.name, client=client)
    if isinstance(resolved, models.Problem):
        if resolved.code == "stream_permanently_deleted":
            return
        raise failure(resolved)
    if resolved is None or resolved.catalog.type_ != models.TableCatalogType.ICEBERG:
        return
    table = resolved.table_identifier
    lake.create_namespace_if_not_exists((table.namespace,))
    lake.create_table_if_not_exists((table.namespace, table.name), COLUMNS)


def follow(client: Client, lake: Catalog) -> None:
    # Creating a table twice does no harm, so a new process simply starts at the beginning.
    cursor: str | Unset = UNSET
    min_index = 0
    while True:
        try:
            for item in poll(client, cursor, min_index):
                if isinstance(item, models.Envelope):
                    if isinstance(item.event, models.EventStreamCreated):
                        create_table(client, lake, item.event.stream.identifier)
                    print(item.index, item.kind, flush=True)
                # The cursor moves only after the work, so a failure loses no event.
                cursor, min_index = item.cursor, item.index + 1
        except (httpx.TransportError, Unavailable) as error:
            print(f"retrying: {error}", file=sys.stderr)
            # The last entry may have more events, so the next poll must not wait for another.
            min_index = 0
            time.sleep(0.5)


def open_lake(warehouse: Path) -> Catalog:
    warehouse.mkdir(parents=True, exist_ok=True)
    properties = {
        "uri": f"sqlite:///{warehouse}/catalog.db",
        "warehouse": warehouse.as_uri(),
        # The default needs PyArrow, which creating a table does not.
        "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
    }
    return SqlCatalog("lake", **properties)


if __name__ == "__main__":
    url, directory = sys.argv[1:]
    follow(Client(url, timeout=httpx.Timeout(30)), open_lake(Path(directory).resolve()))
