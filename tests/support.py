"""Small generated federations. The daemons are the real ones and speak real gRPC."""

import queue
import threading
import time
from contextlib import contextmanager

import numpy as np
import polars as pl
import yaml

from vfl.config.experiment import LOCAL_OWNER, LOCAL_SERVER, ExperimentConfig
from vfl.config.loading import merged, read_yaml, validate
from vfl.config.party import ClientPolicy, LabelPolicy
from vfl.local.kits import roles, write_config, write_identities
from vfl.local.process import build
from vfl.maths.prf import derive
from vfl.privacy.label_ledger import LabelLedger
from vfl.privacy.ledgers import ClientLedgers
from vfl.storage.files import write_yaml
from vfl.storage.results import read_report
from vfl.storage.state import State
from vfl.tools.audit.lookup import look_up
from vfl.tools.holdings import Holdings
from vfl.transport.remote import Remote, training_message


def make_tables(folder, rows=1500, clients=2, classes=2, owner_columns=0, seed=0):
    """Write partly overlapping, shuffled tables and return an experiment's values.

    Every party's first two columns bear on the label `y`. With `classes=0` it is a quantity.
    """
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    ids = np.array([f"person-{number:06d}" for number in range(rows)])
    blocks = [rng.normal(size=(rows, 3)) for _ in range(clients)]
    blocks.append(rng.normal(size=(rows, owner_columns)))
    score = sum(block[:, :2].sum(axis=1) for block in blocks) + 0.2 * rng.normal(size=rows)
    if classes:
        edges = np.quantile(score, np.arange(1, classes) / classes)
        labels = np.array([f"grade-{n}" for n in range(classes)])[np.searchsorted(edges, score)]
    else:
        labels = 100 + 10 * score

    def write(name, block, **more):
        columns = {f"{name}_{n}": column for n, column in enumerate(block.T)}
        kept = rng.permutation(rows)[: rows - rows // (10 * (clients + 1))]
        pl.DataFrame({"id": ids, **columns, **more})[kept].write_parquet(folder / f"{name}.parquet")
        return {"data": str(folder / f"{name}.parquet")}

    return {
        "task": "classification" if classes else "regression",
        "local": {
            "clients": {f"c{n}": write(f"c{n}", blocks[n]) for n in range(clients)},
            "label_owner": {**write("owner", blocks[-1], y=labels), "label": "y"},
        },
    }


def experiment(values, **settings):
    return validate(ExperimentConfig, merged(values, settings), "the test")


def write_experiment(folder, values, **settings):
    path = folder / "experiment.yaml"
    path.write_text(yaml.safe_dump(merged(values, settings)))
    return path


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Federation:
    """Daemons in threads of this process, where a test can watch or break them."""

    def __init__(self, folder, values, configs):
        self.folder, self.values = folder, values
        self.kits, self.port = folder / "kits", 0
        self.daemons, self._threads, self._configs = {}, {}, configs
        self._experiment = experiment(values)
        self.roles = roles(self._experiment)
        write_identities(self._experiment, self.kits)
        for name in self.roles:
            self.state(name).plant_secret(derive(b"test", name))

    def state(self, name):
        return State(self.folder / "parties" / name)

    def config(self, name):
        """The path of a party's config. A test's `policy` replaces the permissive one."""
        path = write_config(self._experiment, name, self.kits, self.state(name).folder, self.port)
        values, changes = read_yaml(path), self._configs.get(name, {})
        if "policy" in changes:
            del values["policy"]
        write_yaml(path, merged({**values, "threads": 1}, changes))
        return path

    def start(self, name):
        ports = queue.SimpleQueue()
        self.daemons[name] = daemon = build(self.roles[name], self.config(name), ports.put)
        self._threads[name] = threading.Thread(target=daemon.run, daemon=True)
        self._threads[name].start()
        if name == LOCAL_SERVER:
            self.port = ports.get(timeout=30)
        else:
            assert daemon.connected.wait(30)

    def stop(self, name):
        self.daemons.pop(name).stop()
        self._threads.pop(name).join(30)

    def remote(self, name=LOCAL_OWNER):
        return Remote(f"127.0.0.1:{self.port}", self.daemons[name].credentials)

    def perform(self, job):
        with self.remote() as remote:
            remote.submit(job)
            return remote.follow(job.id, lambda _: None, patience=0)

    def train(self, **settings):
        """Run a job and return its report."""
        job = training_message(experiment(self.values, **settings).job)
        self.perform(job)
        return read_report(self.state(LOCAL_OWNER).model(job.model, job.version))

    def model(self, name, report):
        return self.state(name).model(report["model"], report["version"])


@contextmanager
def federation(folder, values, **configs):
    """`configs` are changes to the parties' configs, by name."""
    running = Federation(folder, values, configs)
    try:
        for name in running.roles:
            running.start(name)
        yield running
    finally:
        for name in reversed(list(running.daemons)):
            running.stop(name)


def ids_of(count):
    return pl.Series([f"person-{number:06d}" for number in range(count)])


def client_ledgers(running, name="c0", dataset="default"):
    return ClientLedgers(running.state(name), dataset, ids_of(5000), ClientPolicy())


def audited_record(running, name, report):
    """A party's record, with the true values that the audit looks up."""
    held = Holdings.of(running.config(name))
    return look_up(running.model(name, report), held.datasets, held.cache, print).arrays


def epsilon_spent(running, name=LOCAL_OWNER):
    return LabelLedger(running.state(name), "default", ids_of(5000), LabelPolicy()).spent()


def stored_bytes(folder):
    """Every file's bytes, and also a compressed table's cells."""
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for path in folder.rglob("*.parquet"):
        files[path] += pl.read_parquet(path).write_csv().encode()
    return files


def files_holding(folder, needles):
    return {
        path.name for path, data in stored_bytes(folder).items() if any(n in data for n in needles)
    }
