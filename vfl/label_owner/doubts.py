"""Reasons not to trust a model, which its metrics alone would not shout about."""

from collections.abc import Iterator, Mapping
from typing import Any

FEW_TEST_ROWS = 50
_BASELINES = {"label_owner_alone": "the label owner alone", "constant_guess": "a constant guess"}


def doubts(report: Mapping[str, Any]) -> Iterator[str]:
    metrics, test_rows = report["metrics"], report["rows"]["test"]
    main, ours = metrics["main"], metrics["test"].get(metrics["main"])
    if test_rows < FEW_TEST_ROWS:
        yield f"the metrics rest on only {test_rows} test rows"
    for key, name in _BASELINES.items():
        theirs = metrics.get(key, {}).get(main)
        if None not in (ours, theirs) and (ours >= theirs if main == "rmse" else ours <= theirs):
            yield f"the model is no better than {name}: {main} {ours:.4g} against {theirs:.4g}"
