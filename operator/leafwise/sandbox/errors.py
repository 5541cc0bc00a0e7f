class SandboxError(Exception):
    """A failure whose message is fit to show a person as it is."""
