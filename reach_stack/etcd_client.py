"""A client for etcd, with the certificates and the user that the settings name."""

from agent_reach.errors import ReachError, Reason
from reach_stack.settings import StackSettings
from registry_svc.etcd import Etcd, EtcdError


def etcd_client(settings: StackSettings, target: str) -> Etcd:
    password = settings.etcd_password
    try:
        return Etcd(
            target,
            credentials=settings.etcd_tls.credentials() if settings.etcd_tls else None,
            user=settings.etcd_user,
            password=password.get_secret_value() if password else None,
        )
    except EtcdError as error:
        raise ReachError(Reason.INVALID_REQUEST, str(error)) from None
