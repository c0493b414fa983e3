"""`up`, `serve` and `status`."""

import os
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_reach.connection import SERVICES, Connection, finish
from agent_reach.errors import ReachError, Reason
from agent_reach.v1 import executor_pb2, router_pb2
from reach_cli.options import Json
from reach_cli.output import FAILED, Styled, error_document, print_json, say
from reach_cli.remote import connected

if TYPE_CHECKING:
    from reach_stack.settings import StackSettings
    from reach_stack.stack import Stack

app = typer.Typer()

_STATUS_TIMEOUT = 3.0


class Service(StrEnum):
    REGISTRY = "registry"
    ROUTER = "router"
    EXECUTOR = "executor"
    PROBER = "prober"


def _port(text: str) -> Any:
    return typer.Option(min=0, max=65535, metavar="N", help=f"{text} 0 picks a free one.")


def _text(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def _tls(text: str, metavar: str = "FILE") -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="TLS")


HttpPort = Annotated[int | None, _port("The executor's HTTP port (default 7471).")]
Host = Annotated[str | None, _text("ADDRESS", "The address to listen on (default 127.0.0.1).")]
Etcd = Annotated[str | None, _text("TARGET", "Your etcd's gRPC target (default: run one).")]
Database = Annotated[
    str | None,
    _text("URL", "postgresql://USER@HOST/NAME (default: SQLite in the state folder)."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, max=256, metavar="N", help="Executor processes (default 1).")
]
Advertise = Annotated[str | None, _text("HOST", "The host by which others reach this process.")]
TlsCert = Annotated[str | None, _tls("The certificate chain that both ports serve.")]
TlsKey = Annotated[str | None, _tls("The key of --tls-cert.")]
ClientCa = Annotated[str | None, _tls("Require client certificates from this authority.")]
Ca = Annotated[str | None, _tls("The other services' authority (default --client-ca).")]
ClientCert = Annotated[str | None, _tls("Shown to the other services (default --tls-cert).")]
ClientKey = Annotated[str | None, _tls("The key of --client-cert.")]
EtcdCa = Annotated[str | None, _tls("Reach etcd over TLS, trusting this authority.")]
EtcdCert = Annotated[str | None, _tls("The client certificate shown to etcd.")]
EtcdKey = Annotated[str | None, _tls("The key of --etcd-cert.")]
EtcdUser = Annotated[str | None, _tls("etcd's user. Set REACH_ETCD_PASSWORD too.", "NAME")]
Insecure = Annotated[
    bool,
    typer.Option("--insecure", help="Allow clear text beyond loopback.", rich_help_panel="TLS"),
]


@app.command()
def up(
    port: Annotated[int | None, _port("The gRPC port (default 7470).")] = None,
    http_port: HttpPort = None,
    host: Host = None,
    etcd: Etcd = None,
    database: Database = None,
    workers: Workers = None,
    advertise: Advertise = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    client_ca: ClientCa = None,
    ca: Ca = None,
    client_cert: ClientCert = None,
    client_key: ClientKey = None,
    etcd_ca: EtcdCa = None,
    etcd_cert: EtcdCert = None,
    etcd_key: EtcdKey = None,
    etcd_user: EtcdUser = None,
    insecure: Insecure = False,
    as_json: Json = False,
) -> None:
    """Run every service in one process, until SIGTERM or Ctrl-C."""
    _run(
        as_json,
        database,
        port=port,
        http_port=http_port,
        host=host,
        etcd=etcd,
        workers=workers,
        advertise=advertise,
        tls_cert=tls_cert,
        tls_key=tls_key,
        client_ca=client_ca,
        ca=ca,
        client_cert=client_cert,
        client_key=client_key,
        etcd_ca=etcd_ca,
        etcd_cert=etcd_cert,
        etcd_key=etcd_key,
        etcd_user=etcd_user,
        insecure=insecure or None,
    )


@app.command()
def serve(
    name: Annotated[Service, typer.Argument(case_sensitive=False, help="The service to run.")],
    port: Annotated[
        int | None, _port("The gRPC port (default 7470 for the registry, else 0).")
    ] = None,
    http_port: HttpPort = None,
    host: Host = None,
    etcd: Etcd = None,
    database: Database = None,
    workers: Workers = None,
    url: Annotated[str | None, _text("HOST:PORT", "The registry's address.")] = None,
    advertise: Advertise = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    client_ca: ClientCa = None,
    ca: Ca = None,
    client_cert: ClientCert = None,
    client_key: ClientKey = None,
    etcd_ca: EtcdCa = None,
    etcd_cert: EtcdCert = None,
    etcd_key: EtcdKey = None,
    etcd_user: EtcdUser = None,
    insecure: Insecure = False,
    as_json: Json = False,
) -> None:
    """Run one service alone, until SIGTERM or Ctrl-C."""
    _run(
        as_json,
        database,
        services=(name.value,),
        port=0 if port is None and name is not Service.REGISTRY else port,
        http_port=http_port,
        host=host,
        etcd=etcd,
        workers=workers,
        url=url,
        advertise=advertise,
        tls_cert=tls_cert,
        tls_key=tls_key,
        client_ca=client_ca,
        ca=ca,
        client_cert=client_cert,
        client_key=client_key,
        etcd_ca=etcd_ca,
        etcd_cert=etcd_cert,
        etcd_key=etcd_key,
        etcd_user=etcd_user,
        insecure=insecure or None,
    )


@app.command()
def status(as_json: Json = False) -> None:
    """Say whether Reach is ready, and where it listens. Exits 1 until it is ready."""
    report: dict[str, Any] = {
        "ready": False,
        "grpc": None,
        "http": None,
        "router": None,
        "detail": "",
        "services": {name: [] for name in SERVICES},
    }
    try:
        with connected() as client:
            finish(_inspect(client.connection, report))
    except ReachError as error:
        if not as_json:
            raise
        print_json(report | error_document(error))
        raise typer.Exit(FAILED) from None
    if as_json:
        print_json(report)
        return
    _print_addresses("Reach is ready.", report["grpc"], report["http"])
    _print_field("router", report["router"] + (report["detail"] and f" ({report['detail']})"))


def stack_settings(database: str | None, **options: Any) -> "StackSettings":
    from pydantic import ValidationError
    from pydantic_settings import SettingsError

    from reach_stack.settings import StackSettings

    if database:
        os.environ["REACH_DATABASE"] = database  # each service reads its own settings
    try:
        return StackSettings(**{k: value for k, value in options.items() if value is not None})
    except ValidationError as error:
        faults = (
            "".join(f"REACH_{name}: ".upper() for name in map(str, each["loc"][:1])) + each["msg"]
            for each in error.errors()
        )
        raise typer.TyperException("; ".join(faults)) from None
    except SettingsError as error:
        raise typer.TyperException(f"A REACH_ variable cannot be read: {error}") from None


def _run(as_json: bool, database: str | None, **options: Any) -> None:
    from reach_stack.run import run

    settings = stack_settings(database, **options)

    def announce(stack: "Stack") -> None:
        if as_json:
            print_json({"ready": True, "grpc": stack.grpc, "http": stack.http}, one_line=True)
            return
        subject = f"The {settings.services[0]}" if len(settings.services) == 1 else "Reach"
        _print_addresses(f"{subject} is ready. Ctrl-C stops it.", stack.grpc, stack.http)
        _print_field("state", str(settings.home))

    run(settings, announce)


async def _inspect(connection: Connection, report: dict[str, Any]) -> None:
    """Fill in `report` as far as the services answer."""
    report["grpc"] = connection.address
    members = await connection.members()
    for member in members:
        report["http"] = member.http or report["http"]
        for service in member.services:
            report["services"].setdefault(service, []).append(member.address)
    if absent := [name for name, addresses in report["services"].items() if not addresses]:
        raise ReachError(
            Reason.UNAVAILABLE,
            f"Not ready: no {' or '.join(absent)} is running. "
            f"Start one with `reach serve {absent[0]}`.",
        )
    await connection.call(
        executor_pb2.AwaitRevisionRequest(),
        executor_pb2.AwaitRevisionResponse,
        timeout=_STATUS_TIMEOUT,
    )
    index = await connection.call(
        router_pb2.AwaitIndexRequest(), router_pb2.AwaitIndexResponse, timeout=_STATUS_TIMEOUT
    )
    report.update(ready=True, router=index.router, detail=index.detail)


def _print_addresses(headline: str, grpc: str, http: str | None) -> None:
    say(Styled(headline, "green"))
    _print_field("gRPC", grpc)
    if http:
        _print_field("HTTP", http)


def _print_field(label: str, value: str) -> None:
    say(Styled(f"  {label:<8}", "dim"), value)
