import numpy as np
import pytest
import safetensors.numpy
import torch
from sklearn.metrics import average_precision_score

from vfl.errors import ConfigError, DataError, StorageError, TrainingError
from vfl.models import candidates, heads, refit
from vfl.models.estimates import estimated_activations, soft_labels
from vfl.models.heads import Examples
from vfl.models.predictor import Inputs, Predictor
from vfl.models.refit import fit_predictor
from vfl.models.target import Target
from vfl.train.modules import torch_threads
from vfl.train.splitnn.schedule import DIVERGED

BINARY = Target(task="classification", classes=["no", "yes"], positive=1)
REGRESSION = Target(task="regression")
BITS = 70


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """As in a job of this size."""
    with torch_threads(1):
        yield


def table(rows, seed):
    """The label needs both kinds of input: a product of two activations, and the last bit."""
    random = np.random.default_rng(seed)
    activations = random.standard_normal((rows, 4), np.float32)
    signatures = random.integers([16, 64], size=(rows, 2), dtype=np.uint64)
    last_bit = (signatures[:, 1] >> 5).astype(np.float32)
    amounts = activations[:, 0] * activations[:, 1] + last_bit - 0.5
    return Inputs(activations * 50 + 7, signatures), amounts


def labelled(target, rows, seed):
    inputs, amounts = table(rows, seed)
    return inputs, amounts if target is REGRESSION else (amounts > 0).astype(np.int64)


def fit(target, rows=1500, **changes):
    inputs, labels = labelled(target, rows, seed=0)
    selected = np.arange(0, rows, 2)
    arguments = {
        "activations": Examples.of(inputs.activations[selected], labels[selected]),
        "signatures": Examples.of(inputs.signatures, labels),
        "bits": BITS,
        "validation": (*labelled(target, 400, seed=1), None),
        "kind": "mlp",
        "hidden": (32, 32),
        "seed": 0,
        "progress": lambda share: None,
    }
    return fit_predictor(target, **arguments | changes)


def squared_error(predictor):
    inputs, amounts = table(20_000, seed=2)
    return np.mean((predictor.predict(inputs) - amounts) ** 2)


@pytest.fixture(scope="module")
def classifier():
    return fit(BINARY)


def test_both_inputs_together_beat_either_alone():
    both = fit(REGRESSION)
    no_bits = fit(REGRESSION, signatures=None)
    only_bits = fit(REGRESSION, activations=None)
    assert squared_error(both) < 0.15
    assert squared_error(no_bits) == pytest.approx(0.25, abs=0.1)
    assert squared_error(only_bits) == pytest.approx(1, abs=0.15)
    assert ["signatures" in p.curves for p in (both, no_bits, only_bits)] == [True, False, True]
    assert {"signatures (trees)", "activations (linear)", "activations (AdamW)"} < set(both.curves)


def test_a_linear_head_cannot_learn_a_product():
    assert squared_error(fit(REGRESSION, kind="linear")) == pytest.approx(1, abs=0.15)


def test_probabilities_are_accurate_and_calibrated(classifier):
    inputs, labels = labelled(BINARY, 5000, seed=2)
    probabilities = classifier.predict(inputs)
    assert probabilities.dtype == np.float32
    accuracy = np.mean(classifier.calibration.decide(probabilities) == labels)
    assert accuracy > 0.88
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize("rows", [0, 1])
def test_a_prediction_does_not_depend_on_its_batch(classifier, rows):
    inputs, _ = table(5000, seed=2)
    last = slice(5000 - rows, None)
    few = Inputs(inputs.activations[last], inputs.signatures[last])
    np.testing.assert_allclose(classifier.predict(few), classifier.predict(inputs)[last], atol=1e-5)


def test_a_saved_predictor_predicts_the_same(classifier):
    arrays, json = classifier.to_arrays()
    loaded = Predictor.from_arrays(safetensors.numpy.load(safetensors.numpy.save(arrays)), json)
    inputs, _ = table(100, seed=2)
    np.testing.assert_array_equal(loaded.predict(inputs), classifier.predict(inputs))
    assert (loaded.calibration, loaded.curves) == (classifier.calibration, classifier.curves)
    with pytest.raises(StorageError, match="format"):
        Predictor.from_arrays(arrays, json.replace('"version":2', '"version":3'))


def test_the_seed_alone_decides_the_model_and_progress_ends_at_one(classifier):
    before, shares = torch.get_rng_state(), []
    np.testing.assert_equal(fit(BINARY, progress=shares.append).to_arrays(), classifier.to_arrays())
    assert torch.equal(torch.get_rng_state(), before)
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_heads_fitted_side_by_side_are_the_same(classifier):
    beside = fit(BINARY, threads=2 * torch.get_num_threads())
    np.testing.assert_equal(beside.to_arrays(), classifier.to_arrays())


def test_rows_of_no_weight_teach_nothing():
    inputs, amounts = table(1500, seed=0)
    trusted = np.arange(1500) % 2
    misleading = Examples.of(inputs.activations, np.where(trusted, amounts, -amounts), trusted)
    predictor = fit(REGRESSION, activations=misleading, signatures=None)
    assert squared_error(predictor) < 0.35


def test_a_selection_without_any_weight_fails_by_name():
    inputs, amounts = table(50, seed=0)
    with pytest.raises(DataError, match="sample weight of 0"):
        fit(REGRESSION, activations=Examples.of(inputs.activations, amounts, np.zeros(50)))


def test_the_linear_head_reports_progress_while_it_fits():
    shares = []
    fit(BINARY, signatures=None, kind="linear", progress=shares.append)
    assert 0 < shares[0] < 1


def test_a_users_own_head_is_trained_and_needed_to_load():
    def top(inputs, outputs):
        nn = torch.nn
        return nn.Sequential(
            nn.Linear(inputs, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, outputs)
        )

    predictor = fit(REGRESSION, signatures=None, top=top)
    assert squared_error(predictor) < 0.4
    loaded = Predictor.from_arrays(*predictor.to_arrays(), top=top)
    assert squared_error(loaded) == squared_error(predictor)
    with pytest.raises(ConfigError, match="custom top"):
        Predictor.from_arrays(*predictor.to_arrays())


def test_non_finite_activations_fail_by_name():
    broken = Examples.of(np.full((50, 4), np.nan, np.float32), np.zeros(50, np.float32))
    with pytest.raises(TrainingError, match="not finite"):
        fit(REGRESSION, activations=broken, signatures=None)


def test_class_weights_decide_what_is_learnt_but_not_the_probabilities(classifier):
    weighted = fit(BINARY, class_weights=np.array([1.0, 9.0]))
    inputs, labels = labelled(BINARY, 5000, seed=2)
    chances = weighted.predict(inputs)[:, 1]
    assert np.abs(chances - classifier.predict(inputs)[:, 1]).mean() > 0.01
    assert chances.mean() == pytest.approx(labels.mean(), abs=0.04)


def test_one_extreme_validation_target_does_not_ruin_a_skewed_regression():
    def rows(count, seed):
        random = np.random.default_rng(seed)
        columns = random.standard_normal((count, 4), np.float32)
        means = np.exp(0.6 * columns[:, 0] + 0.4 * columns[:, 1])
        return columns, (means * random.lognormal(-0.125, 0.5, count)).astype(np.float32), means

    training, (columns, labels, means) = Examples.of(*rows(2000, 0)[:2]), rows(400, 1)
    extreme = np.where(means == means.max(), 500, labels)
    fits = (
        fit(
            REGRESSION,
            activations=training,
            signatures=None,
            validation=(Inputs(columns, None), y, None),
        )
        for y in (labels, extreme)
    )
    unseen, _, means = rows(20_000, 2)
    before, after = (predictor.predict(Inputs(unseen, None)) for predictor in fits)
    assert np.mean((after - means) ** 2) < 0.1 * means.var()
    assert after.mean() == pytest.approx(before.mean(), rel=0.02)


def test_trees_alone_find_a_step_and_are_stored_as_text():
    def steps(rows, seed):
        columns = np.random.default_rng(seed).standard_normal((rows, 3), np.float32)
        return columns, np.digitize(columns[:, 0], [-0.5, 0.4])

    three = Target(task="classification", classes=list("abcd"))  # no row has the last class
    columns, labels = steps(300, 1)
    predictor = fit(
        three,
        activations=Examples.of(*steps(1500, 0)),
        signatures=None,
        validation=(Inputs(columns, None), labels, None),
        kind="trees",
    )
    arrays, json = predictor.to_arrays()
    assert [array.tobytes()[:5] for array in arrays.values()] == [b"tree\n"]
    columns, labels = steps(2000, 2)
    predictions = Predictor.from_arrays(arrays, json).predict(Inputs(columns, None))
    np.testing.assert_array_equal(predictions, predictor.predict(Inputs(columns, None)))
    assert np.mean(predictions.argmax(axis=1) == labels) > 0.97


@pytest.mark.long
def test_a_class_that_the_selection_misses_is_learnt_from_the_signatures():
    random = np.random.default_rng(0)
    columns = random.standard_normal((16_000, 12), np.float32)
    labels = (columns.sum(axis=1) > 9).astype(np.int64)  # about 0.5%
    bits = (columns @ random.standard_normal((12, 64)) > 0).astype(np.uint8)
    signatures = np.packbits(bits, axis=1, bitorder="little").view(np.uint64)
    train, held_out, test = np.split(np.arange(16_000), [6000, 7000])
    predictor = fit(
        BINARY,
        activations=Examples.of(columns[train][labels[train] == 0][:300], np.zeros(300, np.int64)),
        signatures=Examples.of(signatures[train], labels[train]),
        bits=64,
        validation=(Inputs(columns[held_out], signatures[held_out]), labels[held_out], None),
    )
    chances = predictor.predict(Inputs(columns[test], signatures[test]))[:, 1]
    assert average_precision_score(labels[test], chances) > 0.4


def test_validation_weights_decide_the_calibration():
    inputs, labels = labelled(BINARY, 2000, seed=1)
    blind = Inputs(np.zeros_like(inputs.activations), None)
    validation = blind, labels, np.where(labels, 3.0, 1.0)
    predictor = fit(BINARY, signatures=None, validation=validation, kind="linear")
    assert predictor.predict(blind)[0, 1] == pytest.approx(0.75, abs=0.03)


@pytest.fixture
def large(monkeypatch):
    """Makes these small tables count as large ones."""
    monkeypatch.setattr(refit, "LARGE_ROWS", 500)
    monkeypatch.setattr(candidates, "LARGE_ROWS", 500)
    monkeypatch.setattr(candidates, "_MEDIUM_ROWS", 500)
    monkeypatch.setattr(heads, "_LEAST_SINE_STEPS", 240)


@pytest.mark.long
def test_thorough_goes_on_only_while_validation_improves(large):
    def thorough(label):
        inputs, held_out = table(1500, seed=0)[0], table(400, seed=1)[0]
        return fit(
            REGRESSION,
            activations=Examples.of(inputs.activations, label(inputs)),
            signatures=None,
            validation=(held_out, label(held_out), None),
            effort="thorough",
            hidden=(16, 16),
        )

    random = np.random.default_rng(0)
    exact = thorough(lambda inputs: inputs.activations[:, :2].prod(axis=1) / 2500)
    noisy = thorough(lambda inputs: random.standard_normal(len(inputs), np.float32))
    assert min(exact.curves["activations (long)"]) < min(exact.curves["activations"])
    assert list(noisy.curves) == ["activations", "activations (wide)", "activations (trees)"]


def test_many_classes_on_a_large_table_get_one_network_of_sines(large):
    def stripes(rows, seed):
        columns = np.random.default_rng(seed).uniform(0, 3, (rows, 2)).astype(np.float32)
        return columns, columns.sum(axis=1).astype(np.int64) % 3

    def fitted(sine_steps):
        columns, labels = stripes(400, 1)
        return fit(
            Target(task="classification", classes=list("abc")),
            activations=Examples.of(*stripes(1500, 0)),
            signatures=None,
            validation=(Inputs(columns, None), labels, None),
            sine_steps=sine_steps,
        )

    predictor, hurried = fitted(1), fitted(0.1)
    assert min(predictor.curves["activations"]) < 0.7 * min(hurried.curves["activations"])
    arrays, json = predictor.to_arrays()
    assert list(predictor.curves) == ["activations"] and '"activation":"sine"' in json
    columns, labels = stripes(2000, 2)
    predictions = Predictor.from_arrays(arrays, json).predict(Inputs(columns, None))
    assert np.mean(predictions.argmax(axis=1) == labels) > 0.9


def test_activations_are_estimated_from_signatures_alone():
    random = np.random.default_rng(0)
    columns = random.standard_normal((1500, 3), np.float32) * 20 + 5
    bits = columns @ random.standard_normal((3, 64)) > 30 * random.standard_normal(64)
    signatures = np.packbits(bits, axis=1, bitorder="little").view(np.uint64)
    unknown = Examples.of(signatures[500:], np.zeros(1000, np.int64))
    found = estimated_activations(unknown, 64, [Inputs(columns[:500], signatures[:500])], seed=0)
    assert np.mean((found.rows - columns[500:]) ** 2) < 0.1 * columns.var()


def test_soft_labels_stay_bounded_when_almost_no_label_is_kept():
    random, shares = np.random.default_rng(0), []
    signatures = random.integers(2**32, size=(300, 1), dtype=np.uint64)
    noise = Examples.of(signatures, random.choice(np.float32([-1.2, 0, 1.2]), 300))
    soft = soft_labels(noise, 32, 1, 0.0003, np.arange(300), 0, shares.append)
    assert np.mean(soft**2) < DIVERGED / 10
    assert shares[-1] == 1


def test_soft_labels_undo_randomised_response():
    random = np.random.default_rng(0)
    signatures = random.integers(16, size=(6000, 1), dtype=np.uint64)
    truth = (signatures[:, 0] % 3).astype(np.int64)
    noisy = np.where(random.random(6000) < 0.4, truth, random.integers(3, size=6000))
    soft = soft_labels(Examples.of(signatures, noisy), 4, 3, 0.4, np.arange(500), seed=0)
    np.testing.assert_allclose(soft.sum(axis=1), 1, rtol=1e-5)
    assert soft[np.arange(500), truth[:500]].mean() > 0.8  # the noisy labels give 0.6
