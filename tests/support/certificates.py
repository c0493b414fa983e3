"""A certificate authority whose certificates are files."""

import ssl

import trustme

from agent_reach.tls import Tls


class Authority:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._ca = folder, trustme.CA()
        self.ca = folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.ca)

    def issue(self, name, *hosts, **options):
        """Writes NAME.pem and NAME.key, for 127.0.0.1 unless `hosts` are given."""
        issued = self._ca.issue_cert(*(hosts or ["127.0.0.1"]), **options)
        files = Tls(self.ca, self._folder / f"{name}.pem", self._folder / f"{name}.key")
        issued.cert_chain_pems[0].write_to_path(files.cert)
        issued.private_key_pem.write_to_path(files.key)
        return files


def client_context(tls):
    context = ssl.create_default_context(cafile=tls.ca)
    if tls.cert:
        context.load_cert_chain(tls.cert, tls.key)
    return context
