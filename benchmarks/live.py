"""A 50 ms endpoint with 64 calls in flight: `evalyard run --direct` beside a bare aiohttp script."""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import column, race

SERVER = """
import asyncio, socket, sys
from aiohttp import web

async def answer(request):
    question = (await request.json())["q"]
    await asyncio.sleep(0.05)
    return web.json_response({"answer": question[-1]})

app = web.Application()
app.router.add_post("/", answer)
web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), print=None, access_log=None)
"""

SUITE = """
name: benchmark
dataset: rows.jsonl
concurrency: 64
evaluation:
  metrics: [exact_match]
targets:
  - {id: app, endpoint: "URL", body: {q: "{{ input }}"}, response_path: answer}
"""

BARE = """
import asyncio, json, statistics, time
import aiohttp

rows, right, latencies = map(json.loads, open("rows.jsonl")), [], []

async def work(session):
    for row in rows:
        started = time.perf_counter()
        async with session.post("URL", json={"q": row["input"]}) as response:
            right.append((await response.json())["answer"] == row["expected"])
        latencies.append(1000 * (time.perf_counter() - started))

async def main():
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(64)))

asyncio.run(main())
print([statistics.fmean(right), statistics.median(latencies)])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        folder, url = Path(name), f"http://127.0.0.1:{listener.getsockname()[1]}/"
        (folder / "suite.yaml").write_text(SUITE.replace("URL", url))
        rows = ({"id": n, "input": f"question {n}", "expected": "7"} for n in range(options.rows))
        (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        server = subprocess.Popen([sys.executable, "-c", SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
        try:
            printed = race(f"Live, {options.rows:,} rows", BARE.replace("URL", url), folder, options.rounds)
        finally:
            server.kill()
        score, latency = column(
            "SELECT avg(value), median(latency_ms) FROM scores JOIN outputs USING (run_id, row_id)", folder
        )
    their_score, their_latency = map(statistics.median, zip(*map(json.loads, printed), strict=True))
    if abs(score - their_score) > 1e-12:
        sys.exit(f"The scores differ: {score} against {their_score}")
    print(f"  median latency {latency:.1f} ms, against {their_latency:.1f} ms")


if __name__ == "__main__":
    main()
