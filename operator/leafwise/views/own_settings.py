"""The settings of a workload's own that keep its pods from the partition, and how to take them out."""

from collections.abc import Iterator
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.records.variables import VARIABLES, Variable
from leafwise.views.edits import edit, json_patch
from leafwise.views.report import WorkloadReport


class OwnSettings(NamedTuple):
    """Those to be taken out. The default is none."""

    config_map: bool = False
    """A ConfigMap in `envFrom`, which stays, but is overruled."""
    rails: bool = False
    variables: frozenset[Variable] = frozenset()

    def each(self) -> Iterator["OwnSettings"]:
        """One setting at a time, with the one that is the most likely to be meant first."""
        if self.rails:
            yield OwnSettings(rails=True)
        yield from (OwnSettings(variables=frozenset({one})) for one in VARIABLES if one in self.variables)
        if self.config_map:
            yield OwnSettings(config_map=True)

    def without(self, other: "OwnSettings") -> "OwnSettings":
        return OwnSettings(
            self.config_map and not other.config_map,
            self.rails and not other.rails,
            self.variables - other.variables,
        )


NO_SETTINGS = OwnSettings()


def dropping(workload: WorkloadReport, settings: OwnSettings) -> str:
    """A clause that says what the workload does, to follow "if"."""
    steps = []
    if settings.rails:
        where = "spec.network.rails" if workload.job else f"annotation {names.RAILS_ANNOTATION}"
        steps.append(f"drops its own {where}, which overrules the partition's rails")
    if settings.variables:
        variables = ", ".join(each.name for each in VARIABLES if each in settings.variables)
        steps.append(f"leaves {variables} for Leafwise to set")
    if settings.config_map:
        steps.append(
            f'has the annotation {names.OVERRIDE_ANNOTATION}: "true" on its template, so that Leafwise\'s '
            "network variables overrule any in its ConfigMap"
        )
    return f"{workload.name} {' and '.join(steps)}"


def drop_commands(workload: WorkloadReport, settings: OwnSettings) -> list[str]:
    """Empty unless it is a TrainingJob or an InferenceJob."""
    if not workload.job:
        return []
    removals = list(_removals(workload.job.spec["template"]["spec"], settings.variables))
    spec: Json = {"network": {"rails": None}} if settings.rails else {}
    if settings.config_map:
        spec["template"] = {"metadata": {"annotations": {names.OVERRIDE_ANNOTATION: "true"}}}
    commands = [removals and json_patch(workload.name, removals), spec and edit(workload.name, spec)]
    return [each for each in commands if isinstance(each, str)]


def _removals(pod_spec: Json, variables: frozenset[Variable]) -> Iterator[Json]:
    """From the last entry to the first, so that the indexes hold. Each is tested, in case of an edit
    since."""
    unwanted = {name for each in variables for name in each.all_names}
    for group in ("initContainers", "containers"):
        for number, container in enumerate(pod_spec.get(group) or ()):
            for index, entry in reversed(list(enumerate(container.get("env") or ()))):
                if entry.get("name") in unwanted:
                    path = f"/spec/template/spec/{group}/{number}/env/{index}"
                    yield {"op": "test", "path": f"{path}/name", "value": entry["name"]}
                    yield {"op": "remove", "path": path}
