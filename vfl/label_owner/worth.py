"""What each party and each of the label owner's columns adds to a model, without retraining it."""

import numpy as np

from vfl.models.shapley import coalitions
from vfl.storage.report import PartyWorth, Scores, Worth
from vfl.train.base import MOST_COLUMNS, OwnerTrainer, OwnPart
from vfl.train.head import StoredHead


def worth_of_parties(trainer: OwnerTrainer, head: StoredHead) -> Worth:
    session, game = trainer.link.session, coalitions(len(trainer.cuts))
    names = [session.name_at(session.party_at(seat)) for seat in session.holders]
    parties = [
        PartyWorth(party=name, coverage=held.mean())
        for name, held in zip(names, trainer.held.T, strict=True)
    ]
    found = trainer.coalition_scores(head, game.members)
    if found is None or not np.isfinite(found[1]).all():
        return Worth(metric=None, parties=parties)
    values = _higher_is_better(*found)
    # A model trained for a coalition would ignore a useless member, where this one is misled by it.
    gains = np.maximum(game.weights @ game.best_within(values), 0)  # against rounding
    for party, gain, without in zip(parties, gains, values[game.all_but], strict=True):
        party.shapley, party.loss_without = float(gain), float(values[1] - without)
        party.share = float(gain / gains.sum()) if values[1] > values[0] else None
    return Worth(metric=found[0], parties=parties)


def importance_of_columns(
    trainer: OwnerTrainer, head: StoredHead, own: OwnPart, metric: str | None
) -> Scores:
    """What the `metric` of the parties' worth loses when each column is replaced by its mean."""
    columns = own.part.design.preprocessor.columns
    scores = trainer.column_scores(head, own) if len(columns) <= MOST_COLUMNS else None
    if metric is None or scores is None or not np.isfinite(scores).all():
        return {}
    values = _higher_is_better(metric, scores)
    losses = zip(columns, (values[0] - values[1:]).tolist(), strict=True)
    return dict(sorted(losses, key=lambda item: -item[1]))


def _higher_is_better(metric: str, scores: np.ndarray) -> np.ndarray:
    return scores if metric in ("auc", "accuracy") else -scores
