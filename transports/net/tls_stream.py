"""A TLS stream that hands over all that has arrived, so that frames can be read in batches."""

import ssl

from anyio.abc import ByteStream
from anyio.streams.tls import TLSAttribute, TLSStream

_RECORD_SIZE = 1 << 14


class WholeReads(ByteStream):
    """OpenSSL decrypts one record at a time, and servers send each delta in its own."""

    def __init__(self, stream: TLSStream) -> None:
        self._stream = stream
        self._decrypt = stream.extra(TLSAttribute.ssl_object).read
        self._error: ssl.SSLError | None = None

    async def receive(self, max_bytes: int = _RECORD_SIZE) -> bytes:
        """Wait for a record, and return it with those behind it, up to `max_bytes`."""
        if self._error:
            raise self._error
        data = await self._stream.receive(max_bytes)
        try:
            while len(data) < max_bytes and (more := self._decrypt(max_bytes - len(data))):
                data += more
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:  # what came before it is delivered first
            self._error = error
        return data

    async def send(self, item: bytes) -> None:
        """Encrypt and send."""
        await self._stream.send(item)

    async def send_eof(self) -> None:
        """Close the sending direction."""
        await self._stream.send_eof()

    async def aclose(self) -> None:
        """Hang up."""
        await self._stream.aclose()
