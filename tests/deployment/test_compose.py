"""Runs the compose file's own commands and health checks, with namespaces for containers."""

import json
import re
import subprocess

import psutil
import pytest
import yaml

from tests.deployment.machines import ROOT, machines
from tests.support import wait_until

COMPOSE = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())
SERVICES = COMPOSE["services"]
DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text()
DAEMONS = [name for name, service in SERVICES.items() if "healthcheck" in service]


def instructions(word):
    return re.findall(f"^{word} (.*)", DOCKERFILE, re.MULTILINE)


def command_of(service):
    [entrypoint] = instructions("ENTRYPOINT")
    return [*service.get("entrypoint", json.loads(entrypoint)), *service["command"]]


def furnish(machine, service, volumes):
    """Give a machine the files, variables and volumes that the service's container has."""
    [workdir] = [folder for folder in instructions("WORKDIR") if folder.startswith("/srv")]
    script = f"mount -t tmpfs container /srv; mkdir {workdir}"
    if service["build"]["target"] == "demo":
        script += f"; cp -r {ROOT}/deploy/demo /srv/demo"
    for volume, place in (entry.split(":") for entry in service["volumes"]):
        script += f"; mkdir -p {volumes}/{volume} {place}; mount --bind {volumes}/{volume} {place}"
    machine.shell(script)
    machine.folder = workdir
    machine.environment |= dict(pair.split("=") for pair in " ".join(instructions("ENV")).split())


def test_each_party_has_only_its_own_volume_and_network():
    roles = sorted(SERVICES[name]["command"][0] for name in DAEMONS)
    assert roles == [*["client"] * 4, "label-owner", "server"]
    for name in set(SERVICES) - {"provision"}:
        assert SERVICES[name]["volumes"] == [f"{name}:/srv/vfl"]
        assert SERVICES[name]["networks"] == (
            list(COMPOSE["networks"]) if name == "server" else [name]
        )
    for entry in SERVICES["provision"]["volumes"]:  # else the volume would belong to root
        assert entry.split(":/srv/")[1] in DOCKERFILE.partition("AS demo")[2]
    for stage in re.split("^FROM ", DOCKERFILE, flags=re.MULTILINE)[3:]:
        assert re.findall("^USER (.*)", stage, re.MULTILINE)[-1] == "10001"


@pytest.mark.long
def test_up_provisions_trains_and_stops_cleanly(tmp_path):
    others = [name for name in SERVICES if name != "server"]
    with machines(tmp_path, "server", others, "server", 8443) as at:
        for name, service in SERVICES.items():
            furnish(at[name], service, tmp_path / "volumes")

        def healthy(name):
            return at[name].run(SERVICES[name]["healthcheck"]["test"][1:])[0] == 0

        def finish(name):
            code, output = at[name].run(command_of(SERVICES[name]))
            assert code == 0, output
            return output

        finish("provision")
        keys = {path: path.read_bytes() for path in tmp_path.glob("volumes/*/key.pem")}
        finish("provision")  # as on a second `up`
        assert len(keys) == 8 and all(path.read_bytes() == key for path, key in keys.items())
        assert not healthy("bank")
        started = [
            at[name].start(command_of(SERVICES[name]), stderr=subprocess.DEVNULL)
            for name in DAEMONS
        ]
        wait_until(lambda: healthy("server"), 120)
        output = finish("analyst")
        assert float(re.search(r"^auc +([0-9.]+)", output, re.MULTILINE)[1]) > 0.85
        assert all(healthy(name) for name in DAEMONS)
        for entered in started:
            [daemon] = psutil.Process(entered.pid).children()
            daemon.terminate()
        assert [entered.wait(10) for entered in started] == [0] * len(DAEMONS)
