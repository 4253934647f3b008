"""Fork a local run's workers from one process, so that they share its imported libraries.

The raylet starts `fork_client.py` in place of each worker. The client sends its arguments and
environment to the server, which forks the worker. Either of the two exits when the other does.
This module imports neither Ray nor torch, so a server can start before the driver imports them.
"""

import ctypes
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from threadpoolctl import threadpool_limits

from raysearch import imports

CLIENT_PATH = Path(__file__).with_name("fork_client.py")
WORKER_MODULE = f"{__package__}.forked_worker"
MALLOC_OPTIONS = {-1: 2**28, -2: 2**24, -3: 2**25}
"""M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD. oneDNN allocates for each matmul, and a forked
worker cannot preload jemalloc, so glibc must not return those buffers to the kernel."""
IS_SUPPORTED = sys.platform == "linux"


class ForkServer:
    """On the command line, the server is a fork of the driver, which must have no Python thread,
    Ray session or CUDA context yet. A Python caller may have any, so it gets a new interpreter.
    """

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        read_end, write_end = os.pipe()
        self._cleanup.callback(os.close, write_end)
        with socket.socket(socket.AF_UNIX) as listener, os.fdopen(read_end):
            listener.bind("")  # An abstract address leaves no file, and needs no short TMPDIR.
            listener.listen(socket.SOMAXCONN)
            address = listener.getsockname().hex()
            if imports.is_command_line():
                self._fork_process(listener.fileno(), read_end, write_end)
            else:
                self._spawn_process(listener.fileno(), read_end)
        self.client_command = [sys.executable, "-I", "-S", str(CLIENT_PATH), address]
        """Starts a worker with the arguments that follow it."""

    def close(self) -> None:
        self._cleanup.close()

    def _fork_process(self, listener: int, read_end: int, write_end: int) -> None:
        import_module(WORKER_MODULE)  # The driver needs the same libraries for the export.
        # Python warns of the libraries' native threads, all of which have fork handlers.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if not pid:
            os.close(write_end)
            os.setpgid(0, 0)  # Ctrl-C must reach only the driver, which then stops the workers.
            serve_clients(listener, read_end)
        self._cleanup.callback(os.waitpid, pid, 0)
        self._cleanup.callback(os.kill, pid, signal.SIGKILL)

    def _spawn_process(self, *descriptors: int) -> None:
        code = f"import sys; sys.path[:] = {[*map(str, sys.path)]!a}\n"
        code += f"from {__name__} import serve_clients; serve_clients{descriptors}"
        process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            process_group=0,
        )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)


EARLY_SERVER = ContextVar[ForkServer | None]("early_server", default=None)


@contextmanager
def start_server_early() -> Iterator[None]:
    """In a Python caller's first run, let the server import its libraries while the driver does."""
    if not IS_SUPPORTED or imports.is_command_line() or "raysearch.workflows.run" in sys.modules:
        yield
        return
    with closing(ForkServer()) as server, EARLY_SERVER.set(server):
        yield


def serve_clients(listener: int, driver_pipe: int) -> NoReturn:
    """Fork a worker for each client of the same user, until the driver has exited."""
    _run_and_exit(lambda: _accept_clients(socket.socket(fileno=listener), driver_pipe))


def _run_and_exit(function: Callable[[], None]) -> NoReturn:
    """A fork must neither return into the driver's stack nor run its exit handlers."""
    try:
        function()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    finally:
        os._exit(0)


def _accept_clients(listener: socket.socket, driver_pipe: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the workers.
    _redirect_standard_streams([os.open(os.devnull, os.O_RDWR) for _ in range(3)])
    imports.mark_command_line()
    run_worker = import_module(WORKER_MODULE).run_worker
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in MALLOC_OPTIONS.items():
            mallopt(option, value)
    threadpool_limits(1)  # The libraries are loaded, so Ray's OMP_NUM_THREADS has no effect.
    while driver_pipe not in select.select([listener.fileno(), driver_pipe], [], [])[0]:
        with listener.accept()[0] as connection:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            client_pid, user_id, _ = struct.unpack("iII", credentials)
            if user_id == os.geteuid() and not os.fork():
                listener.close()
                _run_and_exit(partial(_become_worker, connection, client_pid, run_worker))


def _become_worker(
    connection: socket.socket, client_pid: int, run_worker: Callable[[list[str]], None]
) -> None:
    os.setpgid(0, 0)  # The raylet kills a worker's whole process group.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _redirect_standard_streams(socket.recv_fds(connection, 1, 3)[1])
    with connection.makefile("rb") as file:
        arguments, environment = json.loads(file.readline())
    os.environ.clear()
    os.environ.update(environment)
    with suppress(OSError):  # The raylet makes the kernel's OOM killer prefer its workers.
        score = Path(f"/proc/{client_pid}/oom_score_adj").read_text()
        Path("/proc/self/oom_score_adj").write_text(score)

    def wait_for_client_exit() -> None:
        connection.recv(1)

    threading.Thread(target=_run_and_exit, args=[wait_for_client_exit], daemon=True).start()
    run_worker(arguments)


def _redirect_standard_streams(descriptors: list[int]) -> None:
    for target, descriptor in enumerate(descriptors):
        if descriptor != target:
            os.dup2(descriptor, target)
            os.close(descriptor)
