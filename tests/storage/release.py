"""Stores something in every format, for later releases to open.

    python -m tests.storage.release

writes releases/VERSION.tar.xz beside this file. Run it once for each release, and never for one
that is out. The tables are generated, and the keys belong to nothing.

    federation.yaml, authority/, kits/   a federation with its models, ledgers and a broken-off job
    run/, comparison/                    what `vfl run` and `vfl compare` leave
    expected.json                        what the release itself read from all this
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from datetime import date, timedelta
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import vfl
from tests.encoders.tiny_models import image_model, picture
from tests.serving.helpers import OWNER, scorer
from tests.support import Federation as Daemons
from vfl.config.comparison import Comparison
from vfl.config.federation import FederationConfig
from vfl.config.job import Job
from vfl.config.loading import load, merged, read_yaml
from vfl.config.party import ClientPolicy, LabelPolicy
from vfl.privacy.label_ledger import LabelLedger
from vfl.privacy.ledgers import ClientLedgers
from vfl.storage.files import read_json, write_yaml
from vfl.storage.results import read_report
from vfl.storage.state import State
from vfl.tools.compare import compare
from vfl.tools.provision.kits import Kits, provision
from vfl.train.record import read_record
from vfl.transport.link import Link
from vfl.transport.remote import training_message
from vfl.wire.train_pb2 import Verdict

RELEASES = Path(__file__).with_name("releases")
CLIENT = "bank"
IDS = pl.Series("id", [f"person-{number:03}" for number in range(120)])
ASKED = IDS[:6]
EPOCHS, BREAKS_IN_EPOCH = 6, 4

_SMALL = {"model": {"hidden": [4], "cut": 2}, "train": {"epochs": EPOCHS}, "select": {"size": 30}}
_CLASSES = {"task": "classification", **_SMALL}
_FEW_BITS = {"select": {"size": 30, "bits": 8}}  # hash functions do not compress
_AMOUNTS = {"task": "regression", "dataset": "amounts", "recipe": "paper", **_FEW_BITS}
_ONE_SHOT = {"task": "classification", "recipe": "one-shot"}
MODELS = {
    "coreset": {**_CLASSES, "align": {"method": "ecdh"}},
    "on-server": {**_SMALL, **_AMOUNTS, "model": {**_SMALL["model"], "top": "server"}},
    "ridge": {**_AMOUNTS, "model": {"kind": "linear", "penalty": 1}},
    "clusters": {"task": "clustering", "model": {"clusters": 3}, "select": {"size": 30}},
    "trees": {**_ONE_SHOT, "model": {"kind": "trees", "cut": 2}},
    "secure": {
        "task": "classification",
        "recipe": "secure",
        "model": {"hidden": [4]},
        "train": {"steps": 8},
    },
    "left": {**_CLASSES, **_FEW_BITS, "dataset": "some", "align": {"join": "left"}},
    "encoder": {**_ONE_SHOT, "dataset": "pictures", "model": _SMALL["model"]},
}
EXPLAINED = ("coreset", "left", "secure")
_MILLENNIA = 1_000_000  # days


class Deployed(Daemons):
    """The daemons of the kits in a folder."""

    def __init__(self, folder):
        self.kits, self.port, self.daemons, self._threads = folder / "kits", 0, {}, {}
        self.roles = {"server": "server", OWNER: OWNER, CLIENT: "client"}

    def __enter__(self):
        for name in self.roles:
            self.start(name)
        return self

    def __exit__(self, *_):
        for name in reversed(self.roles):
            self.stop(name)

    def state(self, name):
        return State(self.kits / name / "state")

    def config(self, name):
        path = self.kits / name / "party.yaml"
        consent = {"policy": {"reveal": "encodings"}} if name == CLIENT else {}  # the upgrade step
        write_yaml(path, merged(read_yaml(path), {"server": f"127.0.0.1:{self.port}", **consent}))
        return path

    def report(self, model):
        return read_report(self.state(OWNER).find_model(model))

    def predictions(self, model, explain=False):
        batch = scorer(self, self.report(model)).batch(ASKED, explain=explain)
        return batch.rows.to_dict(as_series=False)

    def promotions(self):
        found = vfl.Models(self.config(OWNER)).promotions("coreset")
        return [[entry["version"], entry["by"], entry["note"]] for entry in found]

    def records(self, model):
        """The sum of each array that the audit reads."""
        return {
            f"{name}/{key}": float(array.sum(dtype=np.float64))
            for name in (OWNER, CLIENT)
            for key, array in read_record(self.state(name).find_model(model)).items()
        }

    def resume(self, job_id):
        with self.remote() as remote:
            remote.resume(job_id)
            remote.follow(job_id, lambda _: None, patience=0)
        return self.report("resumed")

    def client_ledgers(self, **policy):
        return ClientLedgers(self.state(CLIENT), "default", pl.Series(IDS), ClientPolicy(**policy))

    def ledgers(self):
        """Those of `default`. The bits sent under the other name would count too."""
        client = self.client_ledgers()
        others = set(read_json(self.state(CLIENT).ledger("amounts") / "hashes.json", 1)["hashes"])
        return {
            "rows": len(client.exposed),
            "bits": len(client.bits() - others),
            "scored": len(client.scored),
            "epsilon": LabelLedger(self.state(OWNER), "default", client.ids, LabelPolicy()).spent(),
        }


def _tables():
    """With a column of each type, and gaps."""
    rng, rows = np.random.default_rng(0), len(IDS)
    age, balance = rng.normal(size=(2, rows)).round(2)
    plan, days = rng.integers(3, size=rows), rng.integers(700, size=rows)
    amount = (100 + 10 * (age + balance + plan - 1)).round(1)
    owner = {"id": IDS, "age": age, "amount": amount, "left": np.where(amount > 100, "yes", "no")}
    client = {
        "id": IDS,
        "balance": pl.Series(balance).scatter([1, 50, 90], None),
        "plan": np.array(["basic", "plus", "übermäßig"])[plan],
        "opened": [date(2020, 1, 1) + timedelta(int(day)) for day in days],
        "online": days % 2 == 0,
    }
    return pl.DataFrame(owner), pl.DataFrame(client).reverse()


def _provision(folder):
    policy = {"align": ["keyed", "ecdh"], "top": [OWNER, "server"]}
    labelled = {
        "default": {"data": "data.csv", "label": "left", "exclude": ["amount"]},
        "amounts": {"data": "data.csv", "label": "amount", "exclude": ["left"]},
    }
    tables = {name: {"data": "data.csv"} for name in labelled}
    tables["some"] = {"data": "some.csv"}
    encoder = {"kind": "image", "size": 16, "model": "./vision", "precision": "float32"}
    tables["pictures"] = {"data": "pictures.parquet", "encoders": [encoder]}
    labelled |= dict.fromkeys(["some", "pictures"], labelled["default"])
    owner = {"datasets": labelled, "policy": {**policy, "label_epsilon": "off"}}
    permitted = {"join": ["inner", "left"], "scoring_rows": "all"}
    client = {"datasets": tables, "policy": policy | permitted}
    parties = {
        OWNER: {"role": OWNER, "config": {**owner, "checkpoint_seconds": 0}},
        CLIENT: {"role": "client", "config": client},
        "leaver": {"role": "submitter"},
    }
    values = {"name": "test", "server": "127.0.0.1:1", "server_run_by": "third_party"}
    write_yaml(folder / "federation.yaml", {**values, "parties": parties})
    federation = load(FederationConfig, folder / "federation.yaml")
    with (  # certificates that are valid whatever the clock says
        patch("vfl.tools.provision.registry.AUTHORITY_DAYS", _MILLENNIA),
        patch("vfl.transport.authority.CLOCK_SKEW", timedelta(days=10_000)),
    ):
        provision(federation.model_copy(update={"days": _MILLENNIA}), folder / "kits")
    Kits(federation, folder / "kits").revoke("leaver")
    (labels, columns), kit = _tables(), folder / "kits" / CLIENT
    labels.write_csv(folder / "kits" / OWNER / "data.csv")
    columns.write_csv(kit / "data.csv")
    columns.gather_every(2).write_csv(kit / "some.csv")
    shades = (labels["amount"].to_numpy() - 50).astype(np.uint8)
    pictures = [picture(np.full((16, 16, 3), shade)) for shade in shades]
    pl.DataFrame({"id": IDS, "image": pictures}).write_parquet(kit / "pictures.parquet")
    image_model(kit / "vision")


def _break_off(running):
    job = training_message(Job.model_validate({**_CLASSES, "name": "resumed", "seed": 1}))
    broadcast, epochs = Link.broadcast, iter(range(1, EPOCHS + 1))

    def breaking(link, message):
        if isinstance(message, Verdict) and next(epochs) == BREAKS_IN_EPOCH:
            raise vfl.VflError("it broke", "on purpose")
        broadcast(link, message)

    with patch.object(Link, "broadcast", breaking), suppress(vfl.VflError):
        running.perform(job)
    return job.id


def _federation(folder):
    _provision(folder)
    with Deployed(folder) as running:
        for name, settings in MODELS.items():
            running.perform(training_message(Job.model_validate({**settings, "name": name})))
        with patch.dict(os.environ, SUDO_USER="operator"):
            promoted = f"coreset@{running.report('coreset')['version']}"
            vfl.Models(running.config(OWNER)).promote(promoted, note="reviewed")
        for name in (OWNER, CLIENT):
            vfl.forget(IDS[-1:], running.config(name))
        broken = _break_off(running)
        expected = {
            "predictions": {name: running.predictions(name) for name in MODELS},
            "explained": {name: running.predictions(name, explain=True) for name in EXPLAINED},
            "promotions": running.promotions(),
            "metrics": {name: running.report(name)["metrics"]["test"] for name in MODELS},
            "evaluated": scorer(running, running.report("coreset")).evaluate()["metrics"]["test"],
            "records": running.records("coreset"),
            "ledgers": running.ledgers(),
            "broken": broken,
        }
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        with Deployed(Path(copy)) as running:
            return {**expected, "losses": running.resume(broken)["curves"]["train"]}


def _experiments(folder):
    owner, client = _tables()
    experiment = vfl.Experiment(
        "regression",
        label_owner=vfl.Party(owner, label="amount", exclude=["left"]),
        clients={CLIENT: vfl.Party(client)},
        recipe="accurate",
        **_SMALL | _FEW_BITS,
    )
    with vfl.Launcher() as launcher, tempfile.TemporaryDirectory() as out:
        run = experiment.run(folder / "run", launcher=launcher, progress=False)
        predictions = run.predict(ASKED, launcher=launcher).to_dict(as_series=False)
        comparison = Comparison(experiment=run.folder / "experiment.yaml", seeds=1)
        compare(comparison, Path(out), launcher)
        (folder / "comparison").mkdir()
        shutil.copy(Path(out) / "comparison.json", folder / "comparison")
    shutil.rmtree(run.folder / "logs")
    (run.folder / "report.html").unlink()
    selected = run.selection["id"].to_list()
    return {"run": {"predictions": predictions, "metrics": run.metrics, "selected": selected}}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        expected = _federation(folder) | _experiments(folder)
        (folder / "expected.json").write_text(json.dumps(expected, indent=1))
        print(
            shutil.make_archive(
                str(RELEASES / version("vfl")), "xztar", folder, owner="root", group="root"
            )
        )
