"""A process's own certificate: served on both ports, and renewed from its files."""

import logging
import ssl
import threading
from dataclasses import dataclass
from pathlib import Path

import grpc
from cryptography import x509

from agent_reach.errors import ReachError, Reason
from agent_reach.tls import read_certificates, read_identity, stamp

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Loaded:
    for_grpc: grpc.ServerCertificateConfiguration
    for_http: ssl.SSLContext
    names: list[str]


class ServerTls:
    """Looks at the files before each handshake, and keeps the last good ones if they are bad."""

    def __init__(self, cert: Path, key: Path | None, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._stamp = stamp(cert, key, client_ca)
        self._loaded = self._given_to_grpc = self._load()
        self._renewing = threading.Lock()  # gRPC asks from threads of its own
        self.names = self._loaded.names

    def grpc_credentials(self) -> grpc.ServerCredentials:
        def renewed() -> grpc.ServerCertificateConfiguration | None:
            if (current := self._current()) is self._given_to_grpc:
                return None
            self._given_to_grpc = current
            return current.for_grpc

        return grpc.dynamic_ssl_server_credentials(
            self._loaded.for_grpc,
            renewed,  # type: ignore[arg-type]  # the stubs omit None, which means no change
            require_client_authentication=bool(self._client_ca),
        )

    def http_context(self) -> ssl.SSLContext:
        # Called for every handshake, whether or not the client names a host.
        def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
            connection.context = self._current().for_http

        context = self._loaded.for_http
        context.sni_callback = choose
        return context

    def _current(self) -> _Loaded:
        with self._renewing:
            if (now := stamp(self._cert, self._key, self._client_ca)) != self._stamp:
                self._stamp = now
                try:
                    self._loaded = self._load()
                except (ReachError, OSError) as error:
                    log.warning("Still serving the previous certificate: %s", error)
            return self._loaded

    def _load(self) -> _Loaded:
        key, chain = read_identity(self._cert, self._key)
        roots = read_certificates(self._client_ca) if self._client_ca else None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._cert, self._key)
        if self._client_ca:
            context.load_verify_locations(self._client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
            # A resumed session would skip the check against a renewed client CA.
            context.options |= ssl.OP_NO_TICKET
            context.num_tickets = 0
        for_grpc = grpc.ssl_server_certificate_configuration([(key, chain)], roots)
        return _Loaded(for_grpc, context, self._names_in(chain))

    def _names_in(self, chain: bytes) -> list[str]:
        try:
            extensions = x509.load_pem_x509_certificates(chain)[0].extensions
            named = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            addresses = named.get_values_for_type(x509.IPAddress)
            names = [*named.get_values_for_type(x509.DNSName), *map(str, addresses)]
        except (x509.ExtensionNotFound, ValueError):
            names = []
        if not names:
            raise ReachError(
                Reason.INVALID_REQUEST,
                f"{self._cert} names no host. Issue it with a DNS or IP subjectAltName.",
            )
        return names
