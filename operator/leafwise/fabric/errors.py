"""The one error that bad wiring raises."""


class FabricError(ValueError):
    """Wiring that cannot be a fabric. The message names the place and the cause, for a person."""
