import json

import numpy as np
import pytest
from sweep_runs import make_sweep_runs
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from concrete_torch.evaluation.sweep.analysis import analyze_sweep
from concrete_torch.tracking.tensorboard import EventLog, log_sweep


def query_hparams_plugin(log_directory, route, **request):
    """Call TensorBoard's HParams backend in this process, as its web page does."""
    multiplexer = EventMultiplexer().AddRunsFromDirectory(str(log_directory))
    multiplexer.Reload()
    context = TBContext(data_provider=MultiplexerDataProvider(multiplexer, str(log_directory)))
    application = HParamsPlugin(context).get_plugin_apps()[route]
    return json.loads(Client(application).post(data=json.dumps(request)).data)


def get_column_names(log_directory):
    experiment = query_hparams_plugin(log_directory, "/experiment")
    return [column["name"] for column in experiment["hparamInfos"]]


def test_sweep_has_one_curve_and_one_row_for_each_configuration(tmp_path):
    runs = make_sweep_runs({"20": 0.0, "100": 1.0}, key="optimizer.population")
    log_sweep(analyze_sweep(runs), lambda name: EventLog(tmp_path / name))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["population=100", "population=20"]
    events = EventAccumulator(str(tmp_path / "population=20")).Reload()
    curve = events.Scalars("convergence/median_by_evaluations")
    expected = np.median([run.convergence.best_fitness for run in runs[:12]], axis=0)
    assert [point.step for point in curve] == [10, 20, 30]
    assert [point.value for point in curve] == pytest.approx(expected)

    assert get_column_names(tmp_path)[0] == "optimizer.population"
    response = query_hparams_plugin(tmp_path, "/session_groups", sliceSize=9, allowedStatuses=[1])
    rows = {row["hparams"]["optimizer.population"]: row for row in response["sessionGroups"]}
    metrics = {each["name"]["tag"]: each["value"] for each in rows[20]["metricValues"]}
    assert sorted(rows) == [20, 100]
    assert metrics[min(metrics)] == pytest.approx(metrics["held_out/rmse"])
    assert metrics["held_out/rmse"] == pytest.approx(np.mean([run.test_rmse for run in runs[:12]]))


def test_run_names_stay_distinct_and_inside_the_log_directory(tmp_path):
    runs = make_sweep_runs(dict.fromkeys(["..", "../a", "a/b", "a b", "A", "a"], 0.0), [0])
    log_sweep(analyze_sweep(runs), lambda name: EventLog(tmp_path / "events" / name))
    assert len(list(tmp_path.glob("events/*/events.*"))) == 6


def test_compare_run_hides_no_column_of_a_train_run(train, run, small_csv):
    train("out=runs/b")
    train_columns = get_column_names("runs")
    for name in "ac":
        arguments = "models=[linear]", "folds=2", "report=false", f"out=runs/{name}"
        run("compare", f"data.path={small_csv}", *arguments)
    assert len(train_columns) >= 15
    assert set(get_column_names("runs")) >= set(train_columns)
