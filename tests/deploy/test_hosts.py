"""The recipe for several hosts, each a network namespace on one bridge."""

import shlex

import pytest

from tests.deploy.sandbox import DEPLOY, assert_same_model, wait_until

pytestmark = pytest.mark.slow

HOSTS = {"head": "10.0.0.1", "first": "10.0.0.2", "second": "10.0.0.3", "laptop": "10.0.0.4"}
SCHEDULER = f"tls://{HOSTS['head']}:8786"
MAKE, TLS = (shlex.quote(str(DEPLOY / "hosts" / name)) for name in ("make-certificate.sh", "tls.env"))
WORKER = f"dask worker {SCHEDULER} --interface eth0 --dashboard-address 127.0.0.1:0 --nthreads 1"


def on(host, line):
    """``ip netns exec`` gives the line a mount namespace of its own, too."""
    return f"ip netns exec {host} bash -ec {shlex.quote(line)}"


def start(box, name, host, line, ready, before=""):
    log = f"{name}.log"
    process = box.start(on(host, f"{before}\n. {TLS}; echo $$ > {name}.pid; exec {line}"), log)
    wait_until(lambda: ready in box.read(log), lambda: box.read(log))
    return process


def stop(box, name, process):
    box.run(f"kill $(cat {name}.pid)")
    process.wait(timeout=60)


@pytest.fixture(scope="module")
def hosts(sandbox):
    before = sandbox.processes()
    sandbox.run("ip link add name switch type bridge; ip link set dev switch up")
    for host, address in HOSTS.items():
        sandbox.run(f"""
            ip netns add {host}
            ip link add name to-{host} type veth peer name eth0 netns {host}
            ip link set dev to-{host} master switch up
            ip -n {host} address add {address}/24 dev eth0
            ip -n {host} link set dev eth0 up
            ip -n {host} link set dev lo up
        """)
    sandbox.run(MAKE)
    line = "dask scheduler --interface eth0 --dashboard-address 127.0.0.1:8787"
    started = {"head": start(sandbox, "head", "head", line, "Scheduler at")}
    started |= {host: start(sandbox, host, host, WORKER, "Registered to") for host in ("first", "second")}
    yield sandbox
    for name, process in reversed(started.items()):
        stop(sandbox, name, process)
    wait_until(lambda: sandbox.processes() == before, sandbox.processes, seconds=20)


def test_the_model_is_the_one_that_threads_fit(hosts, data):
    flags = f"--scheduler {SCHEDULER} --scratch scratch"
    hosts.run(on("laptop", f". {TLS}; rpdask ingest train.csv again.zarr --label kind --id name {flags}"), data)
    hosts.run(on("laptop", f". {TLS}; rpdask fit again.zarr on-hosts --seed 0 {flags}"), data)
    assert_same_model(data / "on-hosts", data / "on-threads")


@pytest.mark.parametrize("host", ["head", "first"])
def test_only_tls_listens_beyond_loopback(hosts, host):
    listening = [line.split()[3] for line in hosts.run(on(host, "ss -Hltn")).splitlines()]
    exposed = [address for address in listening if not address.startswith("127.0.0.1:")]
    assert exposed
    assert [address for address in exposed if f"tls://{address}" not in hosts.read(f"{host}.log")] == []


@pytest.mark.parametrize(
    ("before", "address"),
    [
        ("", SCHEDULER),
        ("", SCHEDULER.replace("tls:", "tcp:")),
        (f". {TLS}; unset ${{!DASK_DISTRIBUTED__COMM__TLS__CLIENT__*}}", SCHEDULER),
        (
            f"{MAKE} other; . {TLS}; tls=DASK_DISTRIBUTED__COMM__TLS__CLIENT_\n"
            "export ${tls}_CERT=other/certificate.pem ${tls}_KEY=other/key.pem",
            SCHEDULER,
        ),
    ],
    ids=["no settings", "plain TCP", "no certificate", "another certificate"],
)
def test_a_client_without_the_certificate_is_refused(hosts, data, before, address):
    line = f"{before}\nrpdask fit train.zarr refused --scheduler {address}"
    message = hosts.run(on("laptop", line), data, status=2, seconds=60)
    assert "TLS" in message
    assert "Traceback" not in message
    assert not (data / "refused").exists()


def test_a_worker_that_cannot_see_the_store_is_reported_first(hosts, data):
    hide = f"mount -t tmpfs tmpfs '{data}'"
    blind = start(hosts, "blind", "laptop", WORKER, "Registered to", before=hide)
    try:
        message = hosts.run(on("head", f". {TLS}; rpdask fit train.zarr unseen --scheduler {SCHEDULER}"), data, 2)
    finally:
        stop(hosts, "blind", blind)
    assert f"The worker tls://{HOSTS['laptop']}:" in message
    assert f"cannot see {data / 'train.zarr'}" in message
    assert not list(data.glob("*unseen*"))


def test_the_key_is_private_and_never_replaced(hosts):
    key = hosts.folder / ".config/rpdask/tls/key.pem"
    content = key.read_bytes()
    assert "already holds" in hosts.run(MAKE, status=2)
    assert key.read_bytes() == content
    assert key.stat().st_mode & 0o077 == 0
