"""The embedded Prefect server's own process: `python -m ... SOCKET_FD READY_FD`.

It lives exactly as long as its standard input is open, so it cannot outlast its parent, however that ends.
"""

import asyncio
import os
import socket
import sys
import threading


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


async def _serve(listener: socket.socket, ready: int) -> None:
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.url:
        return  # A profile names a server, which the parent is about to find out too.
    settings.home.mkdir(parents=True, exist_ok=True)
    config = uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", access_log=False)
    server = uvicorn.Server(config)
    # Two servers that migrate one fresh database at once corrupt it.
    with FileLock(settings.home / "evalyard-start.lock"):
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.01)
    if server.started:
        os.write(ready, b"1")
    await serving


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])))
