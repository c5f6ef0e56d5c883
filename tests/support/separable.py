"""Deployments that `network` can partition."""

from . import deployments
from .network import Host

_BUS_OFFSET = 10_000


class _Separable:
    """Gives each server of a deployment its own source address. That needs Redis 7."""

    def __init__(self, *args, **options):
        self._addresses = {}
        super().__init__(*args, **options)

    def launch(self, *arguments):
        address = f"127.0.1.{len(self._addresses) + 1}"
        # Unless it says otherwise, the others would look for it at that address.
        if "--sentinel" in arguments:
            announce = ("announce-ip", "127.0.0.1")
        else:
            announce = ("--replica-announce-ip", "127.0.0.1", "--cluster-announce-ip", "127.0.0.1")
        server = super().launch(
            *arguments, *announce, "--bind-source-addr", address, "--protected-mode", "no"
        )
        self._addresses[server] = address
        return server

    def sides(self, near):
        """The hosts of these servers, and those of all the rest."""
        far = [server for server in self._addresses if server not in near]
        return [[Host(self._addresses[each], self._ports(each)) for each in side] for side in (near, far)]


class Sentinel(_Separable, deployments.Sentinel):
    def _ports(self, server):
        return (server.port,)


class Cluster(_Separable, deployments.Cluster):
    def _ports(self, server):
        return server.port, server.port + _BUS_OFFSET
