"""Field types that more than one kind uses."""

from typing import Annotated

from pydantic import Field, WithJsonSchema

from leafwise.api.base import Json, rules

MAX_GANG_SIZE = 5000
MAX_INT32 = 2**31 - 1
DURATION_PATTERN = r"^([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+$"

Timestamp = Annotated[str, Field(json_schema_extra={"format": "date-time"})]

Duration = Annotated[
    str,
    Field(
        max_length=32,
        pattern=DURATION_PATTERN,
        json_schema_extra=rules(
            ("duration(self) > duration('0s')", "must be a time above zero, such as 200ms")
        ),
    ),
]

_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
_NAME = {"type": "string", "minLength": 1}

# The full pod schema would not fit `kubectl apply` and would lag behind Kubernetes. What is not declared
# here is checked by a dry run of one pod, whose verdict goes into the Admitted condition.
PodTemplate = Annotated[
    Json,
    WithJsonSchema(
        {
            "type": "object",
            "required": ["spec"],
            "properties": {
                "metadata": {**_OPEN, "properties": {"labels": _STRINGS, "annotations": _STRINGS}},
                "spec": {
                    **_OPEN,
                    "required": ["containers"],
                    "properties": {
                        "nodeName": {"type": "string"},
                        "restartPolicy": {"type": "string", "enum": ["Always", "OnFailure", "Never"]},
                        "containers": {
                            "type": "array",
                            "minItems": 1,
                            "items": {
                                **_OPEN,
                                "required": ["name", "image"],
                                "properties": {"name": _NAME, "image": _NAME},
                            },
                        },
                    },
                    **rules(
                        (
                            "!has(self.nodeName) || self.nodeName == ''",
                            "nodeName bypasses placement: use a nodeSelector or node affinity",
                        )
                    ),
                },
            },
        }
    ),
]
