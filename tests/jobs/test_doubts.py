from tests.support import federation, make_tables
from vfl.label_owner.doubts import doubts


def test_a_loss_to_a_baseline_is_said_in_the_metrics_own_direction():
    def said(main, ours, theirs):
        metrics = {"main": main, "test": {main: ours}, "constant_guess": {main: theirs}}
        return list(doubts({"metrics": metrics, "rows": {"test": 500}}))

    assert said("rmse", 1, 2) == said("auc", 0.9, 0.5) == []
    assert said("rmse", 3, 2) == ["the model is no better than a constant guess: rmse 3 against 2"]


def test_a_tiny_table_trains_with_a_warning(tmp_path):
    with federation(tmp_path, make_tables(tmp_path, rows=40)) as running:
        assert "rest on only 7 test rows" in running.train()["warnings"][0]
