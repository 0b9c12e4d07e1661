#!/usr/bin/env python3
"""Measures `observe` on synthetic files. Needs `pip install duckdb chdb`.

    bench.py peers|cache|memory [--data DIR] [--runs N] [--files N] [--rows N] [--served] -- COMMAND...

COMMAND gets its files and flags appended, and must print one observation on each line, as in
`streambook observe --dry-run --json`. A result that differs from the reference fails the run.
Without `--dry-run`, `cache` records in a new store that declares every feed. With `--served`, a
server holds that store, so that no run has to open it.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

KEY = ("exchange", "market_type", "symbol", "datatype")
VALUES = ("row_count", "first_seen_ms", "last_seen_ms", "measured_cadence_ms")
START_MS = 1_710_460_800_000
DAY_MS = 86_400_000
FEED = ", ".join(KEY)

# Both peers are given the schema, so that neither spends time on guessing it.
DUCKDB = f"""
    SELECT {FEED}, count(*), min(timestamp), max(timestamp), floor(median(gap))::BIGINT
    FROM (SELECT {FEED}, timestamp,
                 timestamp - lag(timestamp) OVER (PARTITION BY {FEED} ORDER BY timestamp) AS gap
          FROM read_csv('FILE', header = true, auto_detect = false, columns = {{
              exchange: 'VARCHAR', market_type: 'VARCHAR', symbol: 'VARCHAR', datatype: 'VARCHAR',
              timestamp: 'BIGINT', price: 'DOUBLE', size: 'DOUBLE'}}))
    GROUP BY ALL"""
CLICKHOUSE = f"""
    SELECT {FEED}, length(times), times[1], times[-1],
           toInt64(floor(arrayReduce('quantileExactInclusive(0.5)',
                                     arrayPopFront(arrayDifference(times)))))
    FROM (SELECT {FEED}, arraySort(groupArray(timestamp)) AS times
          FROM file('FILE', CSVWithNames, 'exchange String, market_type String, symbol String,
                    datatype String, timestamp Int64, price Float64, size Float64')
          GROUP BY {FEED})"""


def rows_sql(rows, feed, time_ms):
    """Rows whose feed number and time are expressions of the row number `i`."""
    return f"""
        SELECT 'venue' || feed % 5 AS exchange, ['spot', 'perp'][1 + feed % 2] AS market_type,
               'SYM' || feed || '-USD' AS symbol, 'trades' AS datatype,
               {START_MS} + ({time_ms})::BIGINT AS timestamp,
               (hash(i, 2) % 10000000) / 100 AS price, (hash(i, 3) % 100000) / 1000 AS size
        FROM (SELECT i, ({feed})::INT AS feed FROM range({rows}) AS numbers(i))"""


def child(task, *arguments):
    """Runs in a process of its own, so that its memory is measured alone and never inherited."""
    if task == "clickhouse":
        import chdb

        chdb.query("SELECT 1")
        version = f"ClickHouse {chdb.engine_version}"
        query = CLICKHOUSE.replace("FILE", arguments[0])

        def answer():
            return map(json.loads, str(chdb.query(query, "JSONCompactEachRow")).splitlines())
    else:
        import duckdb

        duckdb.sql("SET enable_progress_bar = false")
        if task == "write":
            return duckdb.sql(f"COPY ({arguments[0]}) TO '{arguments[1]}' ({arguments[2]})")
        version = f"DuckDB {duckdb.__version__}"

        def answer():
            return duckdb.sql(DUCKDB.replace("FILE", arguments[0])).fetchall()

    began = time.perf_counter()
    rows = list(answer())
    print(json.dumps({"version": version, "seconds": time.perf_counter() - began, "rows": rows}))


def run(command):
    """Returns the output, the wall-clock seconds and the peak resident megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return output, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def generate(path, query, options="FORMAT csv"):
    if not path.exists():
        partial = path.with_name(path.name + ".partial")
        run([sys.executable, __file__, "child", "write", query, partial, options])
        partial.rename(path)
    return path


def ours(command, *arguments):
    output, seconds, megabytes = run([*command, *arguments])
    rows = [json.loads(line) for line in output.splitlines()]
    return sorted(tuple(row[name] for name in KEY + VALUES) for row in rows), seconds, megabytes


def peer(name, path):
    """The time is the query's alone: starting Python and loading the engine are left out."""
    output, _, megabytes = run([sys.executable, __file__, "child", name, path])
    result = json.loads(output)
    rows = sorted((*row[:4], *map(int, row[4:])) for row in result["rows"])
    return rows, result["seconds"], megabytes, result["version"]


def show(name, runs, expected):
    """Checks the rows of every run, and prints the median time and memory."""
    if not expected or any(run[0] != expected for run in runs):
        sys.exit(f"{name}: the results differ from the reference")
    times = [run[1] for run in runs]
    seconds, megabytes = statistics.median(times), statistics.median(run[2] for run in runs)
    print(f"{name:32}{seconds:8.3f} s ({min(times):.3f} to {max(times):.3f}){megabytes:8.0f} MB")
    return seconds, megabytes


def peers(command, data, runs, **_):
    """5 million rows of 200 feeds, interleaved, and slightly out of order."""
    query = rows_sql(5_000_000, "hash(i) % 200", "i * 5 + hash(i, 1) % 200")
    path = generate(data / "peers.csv", query)
    print(f"{path.stat().st_size / 1e6:.0f} MB of CSV")
    rounds = [(ours(command, path), peer("duckdb", path), peer("clickhouse", path))
              for _ in range(runs + 1)][1:]
    mine, *others = zip(*rounds)
    expected = others[0][0][0]
    seconds, megabytes = show("observe", mine, expected)
    fastest = min(show(other[0][3], other, expected) for other in others)
    print(f"{fastest[0] / seconds:.1f} times as fast as the faster peer, "
          f"in 1/{fastest[1] / megabytes:.1f} of its memory")


def declare_all(command, folder, store):
    """Makes the store that later commands use, with a declaration for each feed in the folder."""
    feeds = store.with_suffix(".csv")
    keys = (",".join(row[:4]) for row in ours([*command, "--dry-run"], folder)[0])
    feeds.write_text("\n".join([",".join(KEY), *keys]))
    os.environ["STREAMBOOK_DIR"] = str(store)
    run([command[0], "init"])
    run([command[0], "declare", feeds])


@contextlib.contextmanager
def server(program: str, store: Path) -> Iterator[None]:
    """Holds the store. Other commands then find its socket."""
    flags = ["--listen", "127.0.0.1:0", "--log-level", "warn"]
    with subprocess.Popen([program, "serve", *flags], stdout=subprocess.DEVNULL) as process:
        try:
            while not (store / "socket").exists():
                if process.poll() is not None:
                    sys.exit("the server failed")
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


def cache(command, data, runs, files, rows, served):
    """Files with a day of one feed each. Every file gains a line before each rerun."""
    each = -(-rows // files)
    gap = DAY_MS // each
    query = rows_sql(files * each, f"i // {each}", f"i % {each} * {gap} + hash(i, 1) % {gap}")
    options = "FORMAT csv, PARTITION_BY (exchange, symbol), WRITE_PARTITION_COLUMNS true"
    folder = generate(data / f"captures-{files}-{each}", query, options)
    sizes = {path: path.stat().st_size for path in sorted(folder.rglob("*.csv"))}
    print(f"{len(sizes)} files, {files * each} rows, {sum(sizes.values()) / 1e6:.0f} MB of CSV")
    feeds, full, cached = {}, [], []
    for path in sizes:
        with path.open() as file:
            file.readline()
            feeds[path] = ",".join(file.readline().split(",")[:4])
    with tempfile.TemporaryDirectory(dir=data) as scratch, contextlib.ExitStack() as stack:
        if "--dry-run" not in command:
            declare_all(command, folder, Path(scratch) / "store")
            if served:
                stack.enter_context(server(command[0], Path(scratch) / "store"))
        flags = ["--cache", Path(scratch) / "cache"]
        first = ours(command, folder, *flags)
        show("first run, writing the cache", [first], ours(command, folder)[0])
        print(f"the cache has {flags[1].stat().st_size / 1e6:.0f} MB")
        try:
            for number in range(runs):
                for path, feed in feeds.items():
                    with path.open("a") as file:
                        file.write(f"{feed},{START_MS + DAY_MS + number},1.5,2.5\n")
                cached.append(ours(command, folder, *flags))
                full.append(ours(command, folder))
                # Each round has other rows, so keep only whether the two agree.
                cached[-1] = (cached[-1][0] == full[-1][0] != first[0], *cached[-1][1:])
                full[-1] = (True, *full[-1][1:])
        finally:
            for path, size in sizes.items():
                os.truncate(path, size)
    ratio = show("full run", full, True)[0] / show("cached, each file grew a line", cached, True)[0]
    print(f"the cached run takes 1/{ratio:.1f} of the time")


def memory(command, data, runs, **_):
    """50 million rows in random order over a year, which is the worst case for packing."""
    for name, feeds in ("one feed", 1), ("3,000 feeds", 3000), ("200,000 feeds", 200_000):
        query = rows_sql(50_000_000, f"hash(i) % {feeds}", f"hash(i, 1) % {365 * DAY_MS}")
        path = generate(data / f"memory-{feeds}.csv", query)
        reference = path.with_suffix(".json")
        if not reference.exists():
            reference.write_text(json.dumps(peer("clickhouse", path)[0]))
        expected = [tuple(row) for row in json.loads(reference.read_text())]
        if show(name, [ours(command, path) for _ in range(runs)], expected)[1] >= 512:
            sys.exit("that is not under 512 MB")


def main():
    benchmarks = {function.__name__: function for function in (peers, cache, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("command", nargs="+")
    parser.add_argument("--data", type=Path, help="where generated files are kept (about 11 GB)",
                        default=Path(tempfile.gettempdir()) / "streambook-observe-bench")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--files", type=int, default=300, help="in `cache`")
    parser.add_argument("--rows", type=int, default=10_000_000, help="in all files of `cache`")
    parser.add_argument("--served", action="store_true", help="in `cache`")
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    benchmarks[arguments.benchmark](arguments.command, arguments.data, arguments.runs,
                                    files=arguments.files, rows=arguments.rows, served=arguments.served)


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        child(*sys.argv[2:])
    else:
        main()
