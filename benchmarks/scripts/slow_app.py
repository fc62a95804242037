"""SOCKET_FD: an app that takes 50 ms to answer."""

import asyncio
import json
import socket
import sys

from aiohttp import web


async def answer(request: web.Request) -> web.Response:
    question = (await request.json())["q"]
    await asyncio.sleep(0.05)
    return web.json_response({"answer": question[-1]})


async def answer_at_length(request: web.Request) -> web.Response:
    """With a reply that takes the client milliseconds to store, and this server next to nothing to send."""
    question = (await request.json())["q"]
    await asyncio.sleep(0.05)
    return web.Response(text=f'{{"answer": "{question[-1]}", "steps": {STEPS}}}', content_type="application/json")


STEPS = json.dumps([{"step": n, "score": n / 7} for n in range(1000)])
app = web.Application()
app.router.add_post("/", answer)
app.router.add_post("/long", answer_at_length)
web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), backlog=2048, print=None, access_log=None)
