import pytest
from click.testing import CliRunner

from leafwise.cli.main import main


@pytest.mark.parametrize(
    "line",
    [
        "run --gang-deadline=nan",
        "run --gang-deadline=inf",
        "run --stuck-after=nan",
        "run --unhealthy-after=nan",
        "agent --interval=nan",
        "diagnose job --gpu-hour-price=inf",
    ],
)
def test_a_number_must_be_finite(line, tmp_path):
    result = CliRunner().invoke(main, line, env={"KUBECONFIG": str(tmp_path / "absent")})
    assert result.exit_code == 2 and "is not a number" in result.stderr
