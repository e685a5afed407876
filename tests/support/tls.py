"""A private certificate authority, with what servers and clients need from it."""

import ssl

import trustme


class Authority:
    """Writes `ca`, `client_cert` and `client_key` as PEM files in `folder`."""

    def __init__(self, folder):
        self._authority = trustme.CA()
        client = self._authority.issue_cert("client.test")
        self.ca = folder / "ca.pem"
        self.client_cert = folder / "client.pem"
        self.client_key = folder / "client.key"
        self._authority.cert_pem.write_to_path(self.ca)
        client.cert_chain_pems[0].write_to_path(self.client_cert)
        client.private_key_pem.write_to_path(self.client_key)

    def server_context(self, *names, require_client=False):
        """A server's context, valid for `names`, or by default for loopback and provider.test."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        names = names or ("127.0.0.1", "localhost", "provider.test")
        self._authority.issue_cert(*names).configure_cert(context)
        if require_client:
            self._authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context
