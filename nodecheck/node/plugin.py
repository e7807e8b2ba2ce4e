"""Runs a plugin's probe on a node, where nodecheck is not installed."""

from __future__ import annotations

import sys
from typing import Any

from nodecheck.node.facts import HostFact
from nodecheck.node.machine import Machine
from nodecheck.node.probes import probe, run_probe


def _inert(*_: Any, **__: Any) -> Any:
    """Stands in for what only the login node uses, such as `@check(...)`, so that the plugin's file imports."""
    return _inert


def _any_public_name(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return _inert


def run_plugin_probe(module: str, name: str, job_env: list[dict[str, Any]]) -> Any:
    vars(sys.modules["nodecheck"]).update(HostFact=HostFact, Machine=Machine, probe=probe, __getattr__=_any_public_name)
    return run_probe(module, name, job_env)
