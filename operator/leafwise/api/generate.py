"""Writes the files that follow from the models. Run it from the top of a checkout."""

from pathlib import Path

import click
import yaml

from leafwise.api.base import Json
from leafwise.api.crds import all_crds
from leafwise.api.reference import reference_page

CRD_FOLDERS = (Path("crds"), Path("charts/leafwise/crds"))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _as_yaml(crd: Json) -> str:
    return "# Written by `make generate`.\n" + yaml.dump(crd, Dumper=_Dumper, sort_keys=False, width=110)


def generated_files() -> dict[Path, str]:
    files = {Path("docs/api.md"): reference_page()}
    for crd in all_crds():
        for folder in CRD_FOLDERS:
            files[folder / f"{crd['spec']['names']['plural']}.yaml"] = _as_yaml(crd)
    return files


@click.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if a file is out of date.")
def main(check: bool) -> None:
    files = generated_files()
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    stray = [path for folder in CRD_FOLDERS for path in folder.glob("*") if path not in files]
    if check and (stale or stray):
        raise click.ClickException(f"run `make generate`; out of date: {', '.join(map(str, stale + stray))}")
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(files[path])
    for path in stray:
        path.unlink()


if __name__ == "__main__":
    main()
