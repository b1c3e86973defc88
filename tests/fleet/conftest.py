import os
import warnings

# Flower reads these as it is imported.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

# The typer that Flower allows uses names that click has deprecated.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import typer  # noqa: F401
