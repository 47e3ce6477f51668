"""A transport for Dask on which both ends first prove that they hold the cluster's key.

A scheduler or a worker runs any code that it is sent, and every user of a machine can reach its loopback ports. No
other user can read that traffic, so encrypting it would only cost time. The key reaches the workers through the pipes
that start them, and lies in no file.
"""

import asyncio
import hmac
import secrets
from typing import Any

from distributed import Security
from distributed.comm import CommClosedError
from distributed.comm.registry import backends
from distributed.comm.tcp import TCP, TCPBackend, TCPConnector, TCPListener
from tornado.iostream import StreamClosedError

PROTOCOL = "keyed://"
_N_BYTES = 32  # of the key, of a challenge and of a proof
_PROOF_SECONDS = 60  # a worker whose threads hold the GIL may be slow to answer


class SharedKey(Security):
    """A new key. A worker that unpickles it thereby imports this module, and so learns the transport."""

    def __init__(self) -> None:
        super().__init__(require_encryption=False)
        self.key = secrets.token_bytes(_N_BYTES)

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return {"key": self.key}

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return {"key": self.key}


async def _authenticate(comm: TCP, key: bytes, port: int, is_listener: bool) -> None:
    """Exchange challenges and proofs. A proof names its side and the listener's port, so it cannot be passed on."""

    def proof(challenge: bytes, of_listener: bool) -> bytes:
        return hmac.digest(key, challenge + f"{of_listener} {port}".encode(), "sha256")

    challenge = secrets.token_bytes(_N_BYTES)
    try:
        async with asyncio.timeout(_PROOF_SECONDS):
            await comm.stream.write(challenge)
            await comm.stream.write(proof(await comm.stream.read_bytes(_N_BYTES), is_listener))
            answer = await comm.stream.read_bytes(_N_BYTES)
    except (StreamClosedError, TimeoutError):
        answer = b""
    except BaseException:
        comm.abort()
        raise
    if not hmac.compare_digest(answer, proof(challenge, not is_listener)):
        comm.abort()
        raise CommClosedError("The other end does not hold this cluster's key.")


class _KeyedConnector(TCPConnector):
    prefix = PROTOCOL

    async def connect(self, address: str, deserialize: bool = True, key: bytes = b"", **options: Any) -> TCP:
        comm = await super().connect(address, deserialize, **options)
        await _authenticate(comm, key, int(address.rpartition(":")[2]), is_listener=False)
        return comm


class _KeyedListener(TCPListener):
    prefix = PROTOCOL

    def __init__(self, *arguments: Any, key: bytes, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.key = key

    async def on_connection(self, comm: TCP, handshake_overrides: dict[str, Any] | None = None) -> None:
        await _authenticate(comm, self.key, comm.stream.socket.getsockname()[1], is_listener=True)
        await super().on_connection(comm, handshake_overrides)


class _KeyedBackend(TCPBackend):
    _connector_class = _KeyedConnector
    _listener_class = _KeyedListener


backends[PROTOCOL.removesuffix("://")] = _KeyedBackend()
