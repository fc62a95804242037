"""SOCKET_FD: an app that takes 50 ms to answer."""

import asyncio
import socket
import sys

from aiohttp import web


async def answer(request: web.Request) -> web.Response:
    question = (await request.json())["q"]
    await asyncio.sleep(0.05)
    return web.json_response({"answer": question[-1]})


app = web.Application()
app.router.add_post("/", answer)
web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), backlog=2048, print=None, access_log=None)
