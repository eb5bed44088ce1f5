import threading
from contextlib import contextmanager

import uvicorn

from tests.support.helpers import wait_until


@contextmanager
def run_in_thread(app):
    """Real sockets, since a test client cannot hang up in mid-request. Yields the URL."""
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join(30)
