"""What is asked, of the server or about it, when its replies alone do not settle whether to trust it."""

import math
from typing import Protocol

from ...runtime import Steps, Wakeup, log, now, sleep
from ..endpoints import Endpoint
from ..exchange import Exchange
from ..failures import AGAIN, UNREPLICATED, Failure
from ..resp import pack
from ..site import Site
from .judge import Trust

FAILOVER_PAUSE = 2.5  # Sentinels tell each other of a failover within 2 s
VOUCH_EVERY = 0.25
LATELY = 1.6  # how recently a majority must have heard from the server; Sentinels ping every second
FIRST_VOUCH_WITHIN = 4.5  # a cluster's nodes hear from each other every few seconds
UNWANTED_AFTER = 2.5
HOLDERS_LOOK_EVERY = 11.0  # for a new memory limit; with the default ttl, renewals have already looked


class Host(Protocol):
    """The node in question."""

    site: Site
    endpoint: Endpoint
    is_closed: bool

    def send(self, exchange: Exchange) -> Exchange: ...
    def any_slot(self) -> int | None: ...
    def recheck(self) -> None: ...
    def reconnect(self) -> None: ...
    def seek_vouching(self, since: float) -> Steps[int | None]: ...


class Inquiries:
    def __init__(self, host: Host) -> None:
        self._host, self._runtime = host, host.site.runtime
        self.trust = Trust(host.site, self._changed)
        self._wanted_at = 0.0
        self._is_resolving = False
        self._rechecks_at = 0.0
        self._awaiting: list[Wakeup] = []

    def _changed(self, has_evicted: bool) -> None:
        if has_evicted and now() > self._rechecks_at:  # so that a holder whose key has gone is told
            self._rechecks_at = now() + 0.5
            self._runtime.call_at(self._rechecks_at, self._host.recheck)
        self._wanted_at = now()
        if self.trust.replicas.doubted_since and not self._is_resolving:
            self._runtime.spawn(self._resolve_doubt())

    def look(self, can_wait: bool = False) -> Steps[Failure | None]:
        """Why the server is not to be relied on just now."""
        check = self.trust.check(can_wait)
        exchange = Exchange(check.payload, count=check.replies)
        objection = self.trust.judge(check, (yield self._host.send(exchange)))
        return None if objection and objection.code == AGAIN else objection

    def tick(self, has_claims: bool) -> Steps[None]:
        """Every second. Holders and local caches must notice trouble though they ask nothing."""
        trust, listeners = self.trust, self._host.site.listeners
        may_evict = trust.evictions.policy or now() > trust.looked_at + HOLDERS_LOOK_EVERY
        if trust.has_info and ((has_claims and may_evict) or (listeners and trust.may_be_replaced)):
            yield from self.look()
            if trust.replicas.is_doubted(now()):
                self._host.site.tell_listeners_of_gap()
        if not trust.evictions.is_recorded and trust.evictions.latest < math.inf:
            yield from self.consult_record()

    def consult_record(self) -> Steps[Failure | None]:
        """Learns when the server began to take writes and last evicted, from the clients' shared record."""
        trust, site = self.trust, self._host.site
        run, evictions, count = trust.run, trust.evictions, trust.evictions.count
        key, writable_by = (
            site.owner.server_key(self._host.any_slot() or 0),
            b"%d" % (run.writable_by_ms or 0),
        )
        arguments = run.id, writable_by if run.writable_by_ms else b"", b"%d" % count
        reply = yield self._host.send(
            Exchange(pack((b"EVAL", site.caution.record.source, b"1", key, *arguments)))
        )
        if isinstance(reply, Failure) and reply.transient and reply.code not in ("MOVED", "ASK", "TRYAGAIN"):
            return reply
        # With no record to be had, both may have been just now. Write-backs, which need its time, are off.
        server_ms, writable_ms, quiet_ms = (0, 0, 0) if isinstance(reply, Failure) else reply
        if run is trust.run:
            run.began(writable_ms, server_ms, now())
            evictions.recorded(count, (server_ms - quiet_ms) / 1000, now())
            trust.plan()
        return None

    def await_vouching(self, deadline: float) -> Steps[bool]:
        """With a deadline of 0 it waits for as long as a first vouching usually takes."""
        replicas = self.trust.replicas
        deadline = max(deadline or replicas.doubted_since + FIRST_VOUCH_WITHIN, now() + 2 * VOUCH_EVERY)
        while replicas.is_doubted(now()) and now() < deadline and not self._host.is_closed:
            self._changed(False)
            self._awaiting.append(news := Wakeup())
            yield news.until(min(deadline, now() + 1))
        return self._host.is_closed or not replicas.is_doubted(now())

    def _resolve_doubt(self) -> Steps[None]:
        if self._is_resolving:
            return
        trust, replicas = self.trust, self.trust.replicas
        try:
            self._is_resolving = True
            while replicas.doubted_since and not self._host.is_closed:
                known = replicas.known
                yield from self._ask_monitors() if trust.has_monitors else self._ask_address()
                trust.plan()
                if replicas.known < known:
                    log.warning("%s now has %d replicas, not %d", self._host.endpoint, replicas.known, known)
                awaiting, self._awaiting = self._awaiting, []
                for wakeup in awaiting:
                    wakeup.set()
                if now() > self._wanted_at + UNWANTED_AFTER:
                    return
                yield sleep(VOUCH_EVERY if trust.has_monitors else 0)
        finally:
            self._is_resolving = False

    def _ask_monitors(self) -> Steps[None]:
        since, asked_at = self.trust.replicas.doubted_since, now()
        if (replicas_up := (yield from self._host.seek_vouching(since))) is not None:
            self.trust.replicas.vouched(since, replicas_up, asked_at, now())

    def _ask_address(self) -> Steps[None]:
        """A plain URL has nobody to ask. If a failover has moved it, a new connection shows that."""
        replicas = self.trust.replicas
        since = replicas.doubted_since
        yield sleep(FAILOVER_PAUSE)
        if replicas.doubted_since != since or self._host.is_closed:
            return
        self._host.reconnect()
        wanted_at = self._wanted_at
        objection = yield from self.look(can_wait=not self.trust.has_info)
        self._wanted_at = wanted_at  # our own look is no reason to go on
        # One that is silent but still connected is not accounted for, until Redis drops it.
        if objection and objection.code == UNREPLICATED and replicas.attached < replicas.known:
            replicas.settle_for(replicas.attached)
