import json

import pytest
from click.testing import CliRunner

from leafwise.cli.main import main
from leafwise.fabric.synthetic import rail_optimised
from leafwise.simulation.policies import NAMES


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fabric = {"kind": "Fabric", "metadata": {"name": "compute"}, "spec": rail_optimised(4, 4, 2, 2).to_json()}
    (tmp_path / "fabric.json").write_text(json.dumps(fabric))
    (tmp_path / "trace.csv").write_text("submit,duration,gpus\n0,3600,16\n60,7200,32\n90,60,9999\n")
    return lambda words: CliRunner().invoke(main, ["simulate", "--fabric", "fabric.json", *words.split()])


def test_json_has_every_policy_and_repeats_exactly(simulate):
    first, second = (simulate("--days 2 --load 0.7 --seed 4 -o json") for _ in range(2))
    assert first.stdout == second.stdout
    policies = json.loads(first.stdout)["policies"]
    assert tuple(policies) == NAMES
    assert policies["leafwise"]["exposure"] == 0 < policies["kueue"]["exposure"]
    assert policies["static-split"]["unserved"] == 0
    assert policies["leafwise"]["meanBulkJctSeconds"] >= 600


def test_seeds_give_a_mean_and_its_spread(simulate):
    def scores(seeds):
        return json.loads(simulate(f"--days 2 --policy kueue {seeds} -o json").stdout)["policies"]["kueue"]

    alone = [scores(f"--seed {seed}")["meanJctSeconds"] for seed in (1, 2)]
    both = scores("--seed 1 --seed 2")
    assert both["meanJctSeconds"] == pytest.approx(sum(alone) / 2)
    assert both["spread"]["meanJctSeconds"] == sorted(alone)


def test_a_trace_gives_a_table_a_plot_and_a_warning(simulate, tmp_path):
    result = simulate("--trace trace.csv --policy leafwise --plot out.png")
    assert result.stderr == "Warning: jobs left out because they need more than the fabric's 128 GPUs: 1\n"
    bulk_row = result.stdout.split("BULK JOBS")[1].splitlines()[1]
    assert bulk_row.split() == ["leafwise", "1.50", "2.00", "0.00", "0.00", "1.80"]
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_dates_that_a_spreadsheet_turned_into_numbers_are_pointed_out(simulate, tmp_path):
    (tmp_path / "days.csv").write_text("submit,duration,gpus\n46035.375,60,8\n46036.5,60,8\n")
    assert "are read as seconds" in simulate("--trace days.csv --policy kueue").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--load 85", "--load"),
        ("--load nan", "not a number"),
        ("--load 0.1", "serving alone"),
        ("--serving 0.3 0.1", "above the peak"),
        ("--trace missing.csv", "missing.csv: No such file"),
        ("--trace fabric.json", "no header"),
        ("--trace trace.csv --days 3", "replayed whole"),
        ("--fabric trace.csv", "trace.csv"),
        ("--plot out.txt", "must end in"),
        ("--plot nowhere/out.png", "no folder"),
    ],
)
def test_bad_input_gets_one_message(simulate, words, message):
    result = simulate(words)
    assert isinstance(result.exception, SystemExit)
    assert result.exit_code
    assert message in result.stderr
    assert not result.stdout


def test_it_warns_that_whole_groups_keep_the_peak(simulate):
    result = simulate("--days 1 --load 0.7 --reserve-ahead 2h")
    assert result.exit_code == 0
    assert "--reserve-ahead needs a partition" in result.stderr
