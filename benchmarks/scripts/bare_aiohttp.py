"""URL: ask every row, 64 at a time, and nothing else."""

import asyncio
import json
import statistics
import sys
import time
from pathlib import Path

import aiohttp

rows, right, latencies = map(json.loads, Path("rows.jsonl").read_text().splitlines()), [], []


async def work(session: aiohttp.ClientSession) -> None:
    for row in rows:
        started = time.perf_counter()
        async with session.post(sys.argv[1], json={"q": row["input"]}) as response:
            right.append((await response.json())["answer"] == row["expected"])
        latencies.append(1000 * (time.perf_counter() - started))


async def main() -> None:
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(64)))


asyncio.run(main())
print(json.dumps({"scores": {"exact_match": statistics.fmean(right)}, "latency_ms": statistics.median(latencies)}))
