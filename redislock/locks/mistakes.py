"""What to tell someone who passes an argument of another library, or misspells one of ours."""

from collections.abc import Collection, Iterable

OPTIONS = (
    "timeout", "ttl", "renew", "min_hold", "max_hold", "takeover", "shared", "reentrant", "label", "on_lost",
    "cancel_on_lost", "confirm_release",
)  # fmt: skip
SETTINGS = ("prefix", "ttl", "replicas", "restart_grace", "allow_eviction", "confirm_release")

_IN_PLACE_OF = {
    "blocking_timeout wait wait_timeout acquire_timeout max_wait": (
        "use `timeout`. Here `timeout` is the wait, not the expiry; the expiry is `ttl`"
    ),
    "blocking block nowait": (
        "a lock waits by default. To try once, call try_acquire() or pass timeout=0, "
        'or on a decorator if_busy="skip"'
    ),
    "expire expires expiry expiration lease lease_time lock_timeout auto_release_time ex px": (
        "use `ttl`, in seconds. The lease is renewed while you hold it; `max_hold` limits the work"
    ),
    "auto_renewal auto_renew auto_extend": "use `renew`, which is on by default",
    "sleep retry_delay retry_interval poll_interval signal_expire": (
        "leave it out. Waiters are woken when the lock is free"
    ),
    "thread_local": "leave it out. Any thread may release the lease that acquire() returns",
    "token id owner": (
        "use `label` to name the holder. To pass a lock to another process, use detach() and adopt()"
    ),
    "raise_on_release_error": "leave it out. A lease that did not last raises LockLost, which you can catch",
    "strict lock_class": "leave it out",
    "limit": "use client.semaphore(name, limit)",
    "if_busy": "it is for lock(), semaphore() and lock_all(), used as decorators",
    "url redis redis_url redis_client client connection connection_pool host port db username password ssl "
    "decode_responses socket_timeout socket_connect_timeout": (
        'give configure() or Client() a URL such as "redis://host:6379/0", or a redis-py client, '
        "as the first argument"
    ),
    "namespace key_prefix": "use `prefix`, on configure() or Client()",
}
_ADVICE = {name: advice for names, advice in _IN_PLACE_OF.items() for name in names.split()}


def unknown(names: Iterable[str], known: Collection[str], where: str) -> TypeError:
    """The error for the first of some keyword arguments that `where` does not take."""
    name = next(iter(names))[:40]
    return TypeError(f"{where} has no option {name!r}: {_advice(name, known)}")


def _advice(name: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    if name in _ADVICE:
        return _ADVICE[name]
    if name in OPTIONS:
        return f"give it to the lock, as in lock(name, {name}=...)"
    if name in SETTINGS:
        return "give it to configure() or Client()"
    for close in get_close_matches(name.lower(), [*known, *_ADVICE], 1, 0.65):
        if close in known or close == "if_busy":
            return f"did you mean `{close}`?"
        return f"if you meant {close!r}, {_ADVICE[close]}"
    return f"it takes {', '.join(known)}"
