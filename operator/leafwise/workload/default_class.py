"""A namespace's default class, as the label that its unlabelled accelerator pods are taken to have.

The webhook writes the label. A pod that did not pass it, because it is older than the default or the operator
was down, still counts with that class, and as a member of its gang: its replacements would otherwise wait for
pods that already run.
"""

from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.records.objects import controller_of
from leafwise.records.pods import Pod
from leafwise.records.requirements import occupied_requirements
from leafwise.workload.rules import Rules
from leafwise.workload.templates import marks_of


def with_default_class(rules: Rules, namespace: str, template: Json) -> Json:
    """A pod or a template with the class that it inherits. The same object if it inherits none."""
    if rules.default_class(namespace) is None:
        return template
    metadata, labels = template.get("metadata") or {}, marks_of(template)[0]
    accelerators = occupied_requirements(template, rules.stores.accelerators).accelerators
    stated = rules.inherited_class(namespace, labels, accelerators, controller_of(metadata))
    if stated is None:
        return template
    return template | {"metadata": metadata | {"labels": labels | {names.CLASS_LABEL: stated}}}


def as_labelled(rules: Rules, pod: Pod) -> Pod:
    """The record of a pod that did not pass the webhook, with the class that it inherits."""
    stated = rules.class_inherited_by(pod)
    return replace(pod, labels=pod.labels | {names.CLASS_LABEL: stated}) if stated else pod
