"""`vfl label-owner`."""

from vfl.config.party import OwnerConfig
from vfl.label_owner.scoring import score
from vfl.label_owner.training import train
from vfl.party.daemon import Daemon
from vfl.wire.federation_pb2 import Job


class LabelOwner(Daemon[OwnerConfig]):
    def __init__(self, config: OwnerConfig) -> None:
        super().__init__(config, "label_owner", {Job.TRAINING: train, Job.SCORING: score})
