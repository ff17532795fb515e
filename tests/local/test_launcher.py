"""The two ways in which the launcher starts daemons."""

import signal
import sys

import psutil
import pytest

from tests.support import experiment, make_tables, wait_until
from vfl.local import launcher as launcher_module
from vfl.local.kits import write_config, write_identities
from vfl.local.launcher import Launcher
from vfl.local.runs import train


@pytest.fixture
def spawning(monkeypatch):
    """A launcher as on macOS."""
    monkeypatch.setattr(launcher_module, "START_METHOD", "spawn")
    with Launcher() as launcher:
        yield launcher


def start_server(launcher, folder):
    settings = experiment(make_tables(folder, rows=100))
    write_identities(settings, folder)
    config = write_config(settings, "server", folder, folder / "state", 0)
    pid = launcher.start("server", config, folder / "log")
    assert launcher.port(pid)
    return psutil.Process(pid)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_daemons_are_forked_from_a_process_with_one_thread(tmp_path):
    with Launcher() as launcher:
        for later in (False, True):  # it loads more libraries for its second run
            (folder := tmp_path / str(later)).mkdir()
            server = start_server(launcher, folder)
            zygote = server.parent()
            assert server.cmdline() == zygote.cmdline()
            assert zygote.num_threads() == 1
            assert any("lightgbm" in part.path for part in zygote.memory_maps()) == later
            launcher.stop([server.pid])


def test_a_spawned_daemon_reports_its_error_and_dies_with_the_launcher(tmp_path, spawning):
    failed = spawning.start("server", tmp_path / "missing.yaml", tmp_path / "log")
    assert spawning.port(failed) is None
    assert "missing.yaml" in spawning.cause_of_death(failed)
    server = start_server(spawning, tmp_path)
    server.parent().send_signal(signal.SIGKILL)
    wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.long
def test_spawned_daemons_train_the_same_model(tmp_path, launcher, spawning):
    settings = experiment(make_tables(tmp_path, rows=500))
    spawned = train(settings, tmp_path / "spawned", spawning)
    assert spawned["metrics"] == train(settings, tmp_path / "forked", launcher)["metrics"]
