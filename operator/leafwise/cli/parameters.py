"""Types of parameter that click lacks."""

import math
from typing import Any

import click


class Number(click.FloatRange):
    """Click's own lets `nan` through any range, and `inf` through an open one."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a number.", param, ctx)
