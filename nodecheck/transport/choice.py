"""Which transport serves which hosts. Each is imported only when it is used."""

import os
import re
import shutil
from collections.abc import Sequence

from nodecheck.errors import InputError
from nodecheck.options import Access, Host
from nodecheck.transport.base import Transport
from nodecheck.transport.combined import Combined
from nodecheck.transport.local import LocalTransport, is_this_machine

# Each of these says that a login is meant, wherever the name points.
LOGIN_OPTION = re.compile(r"(user|port|hostname|proxyjump|proxycommand)\b", re.IGNORECASE)


def choose_transport(hosts: Sequence[Host], access: Access) -> Transport:
    if access.via is not None and access.transport:
        raise InputError("--via takes the place of --transport: give one of them")
    if access.transport == "slurm":
        from nodecheck.transport.slurm import SlurmTransport

        return SlurmTransport(access)
    if access.transport == "torchrun":
        from nodecheck.transport.torchrun import TorchrunTransport

        return TorchrunTransport(access)
    local = [host for host in hosts if is_local(host, access)]
    remote = [host for host in hosts if host not in local]
    if not remote:
        return LocalTransport(access)
    transport = login_transport(remote, access)
    return Combined([(transport, remote), (LocalTransport(access), local)]) if local else transport


def is_local(host: Host, access: Access) -> bool:
    wants_login = any(LOGIN_OPTION.match(option) for option in access.ssh_options)
    return access.via is None and not wants_login and is_this_machine(host)


def login_transport(hosts: Sequence[Host], access: Access) -> Transport:
    """The transport that holds one connection a host."""
    if access.via is not None:
        from nodecheck.transport.via import ViaTransport

        return ViaTransport(access, hosts)
    if access.identity and not os.access(os.path.expanduser(access.identity), os.R_OK):
        raise InputError(f"--identity: cannot read {access.identity}")
    has_ssh = shutil.which("ssh") is not None
    if access.transport == "ssh" and not has_ssh:
        raise InputError("there is no ssh program here. Install OpenSSH's client, or use --transport paramiko")
    from nodecheck.transport.openssh import OpenSshTransport

    return OpenSshTransport(access)
