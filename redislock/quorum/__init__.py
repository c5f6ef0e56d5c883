"""Redlock: an exclusive lock held on a majority of independent servers. Deprecated by default."""

from .clients import AsyncQuorumClient, QuorumClient

__all__ = ["AsyncQuorumClient", "QuorumClient"]
