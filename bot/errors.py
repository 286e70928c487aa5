"""The two failures that people are told about. Their text names the cause and, if it can, the fix."""


class InputError(Exception):
    """A bad question, option, config or file, or an unknown name."""


class UpstreamError(Exception):
    """A cluster or a telemetry source could not be read."""
