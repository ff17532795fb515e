"""Fits the label owner's final model, locally and on true labels, once the bottoms are frozen.

Activations and signatures may cover different rows, so each gets its own heads. Their outputs are
blended and calibrated on the validation rows, and heads that add nothing there are dropped.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from vfl.errors import DataError, TrainingError
from vfl.models.calibration import Calibration, fit_blend
from vfl.models.candidates import Candidates, Fit, Fitted, Progress
from vfl.models.defaults import LARGE_ROWS
from vfl.models.devices import CPU
from vfl.models.estimates import estimated_activations
from vfl.models.heads import Examples, InputKind, Length
from vfl.models.networks import ModelKind
from vfl.models.predictor import Inputs, Predictor, PredictorDescription, TopFactory, outputs_of
from vfl.models.rare import thinned
from vfl.models.target import Target

_MIN_WEIGHT = 0.02  # of a head in the blend
_FEW_SELECTED = 0.2  # of the rows; above this, estimating the others' activations adds nothing
_HURRIED_ESTIMATES = 20_000  # rows, for `effort: quick` on a large table
_MAX_ESTIMATED_CELLS = 50_000_000
_FAST_SHARE = 0.15  # of the progress, where slow heads may follow


def fit_predictor(
    target: Target,
    *,
    activations: Examples | None,
    signatures: Examples | None,
    bits: int,
    validation: tuple[Inputs, np.ndarray, np.ndarray | None],
    kind: ModelKind,
    hidden: Sequence[int],
    seed: int,
    effort: Length = "quick",
    selected_signatures: np.ndarray | None = None,
    class_weights: np.ndarray | None = None,
    top: TopFactory | None = None,
    threads: int = 1,
    device: torch.device = CPU,
    sine_steps: float = 1,
    progress: Progress,
) -> Predictor:
    """Fit heads on each kind of input that is given, and blend them.

    `validation` holds rows, their encoded labels and any sample weights. `selected_signatures` are
    those of the rows in `activations`. `class_weights` shape the heads but not the calibration.
    `top` builds the network for the activations. The `threads` that torch leaves idle fit heads
    side by side, which changes no result. Networks are on the `device` while they are trained. A
    `brief` effort fits just one small network. `sine_steps` multiplies the steps of sine networks.
    """
    held_out, truth, weights = validation
    given: dict[InputKind, Examples | None] = {"signatures": signatures, "activations": activations}
    training = {source: examples for source, examples in given.items() if examples}
    large = any(len(examples.labels) > LARGE_ROWS for examples in training.values())

    def on(source: InputKind, examples: Examples) -> Candidates:
        parts = [examples, Examples.of(held_out.of(source), truth, weights)]
        if not all(np.isfinite(part.rows).all() for part in parts):
            raise TrainingError("some activations are not finite")
        if not examples.weights.any():
            raise DataError("all selected rows have a sample weight of 0; raise select.size")
        if class_weights is not None:
            parts = [
                Examples.of(p.rows, p.labels, p.weights * class_weights[p.labels]) for p in parts
            ]
        width = bits if source == "signatures" else examples.rows.shape[1]
        return Candidates(
            name=source,
            source=source,
            width=width,
            outputs=target.outputs,
            training=thinned(parts[0], width) if target.outputs == 2 else parts[0],
            validation=parts[1],
            kind=kind,
            hidden=hidden,
            top=top if source == "activations" else None,
            seed=seed,
            effort="quick" if effort == "brief" else effort,
            large=large,
            device=device,
            sine_steps=sine_steps,
        )

    inputs: dict[str, Candidates] = {source: on(source, rows) for source, rows in training.items()}
    hurry = large and effort == "quick"
    # In a hurry, estimates are worth their time only where a selection may miss a rare class.
    estimate = effort != "brief" and not top and (target.outputs == 2 or not hurry)
    few = _FEW_SELECTED * len(signatures.rows) if signatures else 0
    if estimate and activations and len(activations.rows) < few:
        known = [held_out]
        if selected_signatures is not None:
            known.append(Inputs(activations.rows, selected_signatures))
        selected = inputs["activations"]
        most = _HURRIED_ESTIMATES if hurry else _MAX_ESTIMATED_CELLS // selected.width
        rows = inputs["signatures"].training.sample(most)
        estimates = estimated_activations(rows, bits, known, seed, lambda _: progress(0))
        inputs["estimates"] = replace(selected, name="estimated activations", training=estimates)

    def first_heads(name: str, candidates: Candidates) -> dict[str, Fit]:
        if effort == "brief":
            return candidates.brief()
        minor = "estimates" in inputs and name != "signatures"
        return candidates.fast() if large or minor else candidates.full()

    fits: dict[str, Fit] = {}
    lengths: list[float] = []  # roughly, in time
    for name, candidates in inputs.items():
        fits |= first_heads(name, candidates)
        lengths += [candidates.rows**0.5] * (len(fits) - len(lengths))
    # A user's own network may draw on torch's global generator, so then the fits take turns.
    workers = 1 if top else max(threads // torch.get_num_threads(), 1)
    if large and effort == "thorough":
        fitted = _side_by_side(fits, lengths, workers, lambda share: progress(_FAST_SHARE * share))
        fitted |= _slow_heads(list(inputs.values()), fitted, progress)
    else:
        fitted = _side_by_side(fits, lengths, workers, progress)
    return _blended(target, fitted, validation)


def _side_by_side(
    fits: Mapping[str, Fit], lengths: Sequence[float], workers: int, progress: Progress
) -> dict[str, Fitted]:
    done = dict.fromkeys(fits, 0.0)

    def run(name: str) -> Fitted:
        def report(share: float) -> None:
            done[name] = share
            progress(float(np.average(list(done.values()), weights=lengths)))

        fitted = fits[name](report)
        report(1)
        return fitted

    if workers == 1:
        return {name: run(name) for name in fits}
    with ThreadPoolExecutor(workers, "", torch.set_num_threads, (torch.get_num_threads(),)) as pool:
        return dict(zip(fits, pool.map(run, fits), strict=True))


def _slow_heads(
    inputs: Sequence[Candidates], fast: Mapping[str, Fitted], progress: Progress
) -> dict[str, Fitted]:
    """How many there will be is not known, so each takes half of the progress that remains."""
    curves = {name: one.curve for name, one in fast.items()}
    fitted: dict[str, Fitted] = {}

    def report(share: float) -> None:
        progress(1 - (1 - _FAST_SHARE) * 0.5 ** (len(fitted) + share))

    for candidates in inputs:
        for name, fit in candidates.slow(curves):
            fitted[name] = fit(report)
            curves[name] = fitted[name].curve
    progress(1)
    return fitted


def _blended(
    target: Target,
    heads: Mapping[str, Fitted],
    validation: tuple[Inputs, np.ndarray, np.ndarray | None],
) -> Predictor:
    held_out, truth, weights = validation
    kept = list(heads.values())
    outputs = outputs_of([one.head for one in kept], held_out)
    blend, _ = fit_blend(outputs, truth, weights)
    while len(blend) > 1 and blend.min() < _MIN_WEIGHT:
        del kept[blend.argmin()]
        outputs = np.delete(outputs, blend.argmin(), axis=0)
        blend, _ = fit_blend(outputs, truth, weights)
    description = PredictorDescription(
        shapes=[one.shape for one in kept],
        blend=blend.tolist(),
        calibration=Calibration.fit(target, np.tensordot(blend, outputs, 1), truth, weights),
        curves={name: one.curve for name, one in heads.items()},
    )
    return Predictor([one.head for one in kept], description)
