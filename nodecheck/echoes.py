"""One fault gives one finding: a problem that only follows from another becomes part of that one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodecheck.case import UNNAMED
from nodecheck.checking import Check, skip
from nodecheck.model import SEVERITY, Finding


def without_echoes(findings: Sequence[Finding], checks: Sequence[Check]) -> Iterator[Finding]:
    roots = _Roots(findings)
    explained_by = {check.name: check.explained_by for check in checks}
    for found in findings:
        causes = explained_by.get(found.check) if found.is_problem else None
        hosts = found.hosts or found.involved or [UNNAMED]
        root_of = {host: root for host in hosts if (root := roots.take(found, host, causes))} if causes else {}
        for host, root in root_of.items():
            _add_cost(root, found)
            if host not in root.hosts and host not in root.involved and set(root.hosts) <= {UNNAMED}:
                root.involved = [*root.involved, host]
            yield replace(skip(f"follows from {root.cause}", hosts=[host]), check=found.check)
        if not root_of:
            yield found
        elif left := [host for host in found.hosts if host not in root_of]:
            yield replace(found, hosts=left)


class _Roots:
    def __init__(self, findings: Sequence[Finding]) -> None:
        self._by_cause: dict[tuple[str | None, str], list[Finding]] = defaultdict(list)
        self._gave_way: dict[tuple[int, str], Finding] = {}
        for found in findings:
            for host in (found.hosts + found.involved or [UNNAMED]) if found.is_problem else ():
                self._by_cause[found.cause, host].append(found)

    def take(self, echo: Finding, host: str, causes: Sequence[str]) -> Finding | None:
        """The finding that `echo` gives way to on this host. Of two that explain each other, one stays."""
        for cause in causes:
            # A paste that names no host is taken to be of the hosts in the log beside it.
            for root in self._by_cause.get((cause, host)) or self._by_cause.get((cause, UNNAMED), ()):
                while further := self._gave_way.get((id(root), host)) or self._gave_way.get((id(root), UNNAMED)):
                    root = further
                if root.check != echo.check and SEVERITY[root.status] >= SEVERITY[echo.status]:
                    for named in [host] if echo.hosts else echo.involved or [host]:
                        self._gave_way[id(echo), named] = root
                    return root
        return None


def _add_cost(root: Finding, echo: Finding) -> None:
    line = f"so also: {echo.message}"
    if not root.impact:
        root.impact = echo.message
    elif root.impact != echo.message and line not in root.evidence:
        root.evidence = [*root.evidence, line]
