"""Say which optional extra a missing library belongs to."""

from importlib.util import find_spec

from vfl.errors import ConfigError


def require(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise ConfigError(f"this encoder needs {module}; run pip install 'vfl[{extra}]'")
