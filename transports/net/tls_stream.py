"""A TLS stream that returns all that has arrived, so that frames can be read in batches."""

import ssl
from functools import cached_property

from anyio.streams.tls import TLSAttribute, TLSStream

_RECORD_SIZE = 1 << 14


class BatchingTlsStream(TLSStream):
    """Joins records. OpenSSL decrypts one at a time, and servers send each delta in its own."""

    _deferred_error: ssl.SSLError | None = None

    @cached_property
    def _openssl(self) -> ssl.SSLObject:
        return self.extra(TLSAttribute.ssl_object)

    async def receive(self, max_bytes: int = _RECORD_SIZE) -> bytes:
        """Waits for a record, and returns it with those behind it, up to `max_bytes`."""
        if self._deferred_error:
            raise self._deferred_error
        data = await super().receive(max_bytes)
        try:
            while len(data) < max_bytes and (more := self._openssl.read(max_bytes - len(data))):
                data += more
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:  # what came before it is delivered first
            self._deferred_error = error
        return data
