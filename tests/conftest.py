import os
import signal

import pytest

# Before gRPC loads. Its fork handlers can crash a child that is started as another user.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
# No test sends anything through this machine's proxy.
for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[variable]

pytest_plugins = [
    "tests.support.stacks",
    "tests.support.databases",
    "tests.support.etcd",
    "tests.support.etcd_cluster",
    "tests.support.provider",
    "tests.support.vault",
]

# A shell starts background jobs with Ctrl-C ignored, which the commands under test inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

_KEPT = {
    "REACH_CHAOS_SEED",
    "REACH_CHAOS_WRITES",
    "REACH_CORPUS",
    "REACH_EXTRA_PACKAGES",
    "REACH_NO_SKIPS",
}


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test sees the user's Reach, and none loads a model unless it asks for one."""
    for name in [
        name for name in os.environ if name.startswith(("REACH_", "OTEL_")) and name not in _KEPT
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REACH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("REACH_ROUTER_MODEL", "none")


@pytest.fixture
def with_model(own_environment, monkeypatch):
    """List it before `stack`, for the real embedding model."""
    monkeypatch.delenv("REACH_ROUTER_MODEL")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    if report.skipped and os.environ.get("REACH_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skip: {report.longrepr}"
    return report
