from click.testing import CliRunner

from leafwise.api.generate import generated_files, main
from tests.support.paths import ROOT


def test_the_committed_files_follow_from_the_models():
    assert [path for path, text in generated_files().items() if (ROOT / path).read_text() != text] == []


def test_the_check_notices_an_edit_and_a_stray_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main).exit_code == CliRunner().invoke(main, "--check").exit_code == 0
    (tmp_path / "crds" / "fabrics.yaml").write_text("edited")
    (tmp_path / "crds" / "old.yaml").write_text("")
    result = CliRunner().invoke(main, "--check")
    assert (result.exit_code, "crds/fabrics.yaml, crds/old.yaml" in result.output) == (1, True)
