"""The Python API. It drives the same daemons as the command line."""

from vfl.api.coreset import Coreset, select_coreset
from vfl.api.experiment import Experiment
from vfl.api.party import Party
from vfl.api.run import Run
from vfl.local.launcher import Launcher

__all__ = ["Coreset", "Experiment", "Launcher", "Party", "Run", "select_coreset"]
