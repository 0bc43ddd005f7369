"""`label`: the page on which a run is seen, corrected, measured and handed over."""

import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from torch import nn

from acclimate._api.run import Run
from acclimate._files import StrPath
from acclimate._label.opened import saved_folder
from acclimate._label.server import EarlierAddresses, listening, make_app
from acclimate._label.session import Session
from acclimate._progress import say


def label(
    run: Run | StrPath,
    *,
    port: int = 0,
    browser: bool = True,
    images: Any = None,
    module: nn.Module | None = None,
    device: str = "auto",
) -> None:
    """Serve the labelling page of a run or a deployment on this computer, and print its address. It returns on Ctrl-C.

    Args:
        run: A run that was saved, or its folder, or a deployment. There, a confirmed candidate goes into service.
        port: The default is the one that this run last had, or else any that is free.
        browser: Whether to open the page.
        images: The run's images, if they have moved or were in memory.
        module: To update a wrapped model, an instance of the wrapped class.

    Raises:
        UsageError: The run or its images cannot be found, or the port is taken.
    """
    session = Session(saved_folder(run), images, module, device)
    with listening(session.folder, port) as listener, serving(session, listener) as address:
        print(address, flush=True)
        say(f"Open that address to label. Each answer is saved at once, in {session.home.answers_place}. Ctrl-C stops.")
        with suppress(KeyboardInterrupt):
            if browser:
                # A text browser would hold the terminal until it closed.
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            # Windows does not interrupt a wait that has no end.
            while not threading.Event().wait(1):
                pass


@contextmanager
def serving(session: Session, listener: socket.socket) -> Iterator[str]:
    """Serve the page and yield its address. The server has its own thread, as a notebook's runs an event loop."""
    session.state()
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    earlier = EarlierAddresses.read(session.folder)
    port = listener.getsockname()[1]
    token = earlier.new_token(session.folder, port)
    config = uvicorn.Config(
        make_app(session, token, earlier), log_config=None, access_log=False, timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    address = f"http://127.0.0.1:{port}/{token}/"
    thread.start()
    try:
        yield address
    finally:
        server.should_exit = True
        thread.join()
