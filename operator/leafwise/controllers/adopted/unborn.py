"""What a pod that does not exist yet will ask of its node."""

from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.controllers.adopted.wishes import Unplaceable
from leafwise.controllers.context import Context
from leafwise.controllers.previews import Preview, Previews, digest
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.records.objects import Object
from leafwise.records.requirements import full_requirements


class Needs(NamedTuple):
    requirements: PodRequirements
    claims_devices: bool


class UnbornPods:
    """Those of one gang."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._previews: dict[str, Previews] = {}

    def needs(self, owner: Object, template: Json) -> Needs:
        """Admission adds requests and tolerations, so the pod is tried. A template that is no valid pod
        until its controller has filled it in is taken as it is."""
        template = {"metadata": {}, **template}
        previews = self._previews.setdefault(digest(template), Previews(self._context))
        try:
            preview = previews.of(owner, template)
            accelerators = self._context.settings.accelerators
            requirements = (
                preview.requirements
                if isinstance(preview, Preview)
                else full_requirements(template, accelerators)
            )
        except (ArithmeticError, KeyError, TypeError, ValueError) as error:
            raise Unplaceable(
                "OwnerInvalid", f"A pod template of {owner.name} is invalid: {error!r}"
            ) from None
        return Needs(requirements, bool(template["spec"].get("resourceClaims")))
