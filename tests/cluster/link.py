"""The cable between one interface of a host and a bridge on the controller."""

from dataclasses import dataclass
from ipaddress import IPv4Interface

from tests.cluster.machine import Machine

_UNLIMITED = 100_000  # Mbit/s


@dataclass
class Link:
    host: Machine
    interface: str
    cidr: IPv4Interface
    switch: Machine
    port: str
    mbit: float | None = None

    @property
    def address(self) -> str:
        return str(self.cidr.ip)

    def plug(self, bridge: str) -> None:
        peer = f"peer name {self.interface} netns {self.host.pid}"
        self.switch.run(f"ip link add {self.port} master {bridge} up type veth {peer}")
        # BBR, where it is the default, stays up to 6% under a shaped rate.
        route = f"ip route replace {self.cidr.network} dev {self.interface} src {self.address}"
        self.host.run(
            f"ip address add {self.cidr} dev {self.interface}; ip link set {self.interface} up;"
            f"{route} congctl cubic || {route}"
        )

    def shape(self, mbit: float) -> None:
        """Limit both directions. TCP then carries 0.957 of the rate."""
        self.mbit = mbit
        bucket = f"root handle 1: tbf rate {mbit}mbit burst 256kb latency 50ms"
        self.host.run(f"tc qdisc replace dev {self.interface} {bucket}")
        self.switch.run(f"tc qdisc replace dev {self.port} {bucket}")

    def shape_towards(self, peer: "Link", mbit: float) -> None:
        """Limit what is sent to one peer. A link can have one such peer."""
        device, parent = f"dev {self.interface}", "parent 1:1" if self.mbit else "root"
        self.host.run(
            f"tc qdisc add {device} {parent} handle 10: htb default 1;"
            f"tc class add {device} parent 10: classid 10:1 htb rate {_UNLIMITED}mbit burst 1mb cburst 1mb;"
            f"tc class add {device} parent 10: classid 10:2 htb rate {mbit}mbit burst 256kb cburst 256kb;"
            f"tc filter add {device} parent 10: protocol ip u32 match ip dst {peer.address} flowid 10:2"
        )

    def set_mtu(self, mtu: int, *, on_switch: int | None = None) -> None:
        self.host.run(f"ip link set {self.interface} mtu {mtu}")
        self.switch.run(f"ip link set {self.port} mtu {on_switch or mtu}")

    def send_as_a_wire_would(self) -> None:
        """Offloaded packets skip MTU checks, and without a queue the sender is told of each drop."""
        self.host.run(f"ip link set {self.interface} gso_max_segs 1")
        self.shape(self.mbit or 1000)

    def cut(self) -> None:
        self.switch.run(f"ip link set {self.port} down")

    def restore(self) -> None:
        self.switch.run(f"ip link set {self.port} up")
