"""The ``leafwise`` command."""
