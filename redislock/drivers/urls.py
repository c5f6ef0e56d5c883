"""From a URL to a `Target`. No message may quote the URL or an error about it: they hold the password."""

import re
from collections.abc import Callable
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from ..transport import Endpoint, Target

_ESCAPE_HINT = "percent-encode any of / ? # @ [ ] in the password"
Parse = Callable[[str], Endpoint | None]  # redis-py's reading of one server's URL; None if it refuses it


def target_of_url(url: str, parse: Parse) -> Target:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if not parts or parts.fragment or re.match(r"[^=]*@", parts.query):
        raise ValueError(f"the Redis URL is malformed; {_ESCAPE_HINT}")
    parts = parts._replace(scheme=parts.scheme.replace("valkey", "redis"))
    if parts.scheme in ("redis+sentinel", "rediss+sentinel"):
        return _from_sentinel_url(parts, parse)
    return Target((_endpoint(parts, parse),))


def _from_sentinel_url(parts: SplitResult, parse: Parse) -> Target:
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service or "@" in parts.path:
        raise ValueError(f"a Sentinel URL is redis+sentinel://host:port,host:port/service; {_ESCAPE_HINT}")
    scheme, query = parts.scheme.removesuffix("+sentinel"), parse_qsl(parts.query)
    own = [(name, value) for name, value in query if not name.startswith("sentinel_")]
    theirs = [
        (name.removeprefix("sentinel_"), v) for name, v in query if name.startswith(("sentinel_", "ssl_"))
    ]
    addresses = [host if re.search(r":\w*$", host) else f"{host}:26379" for host in hosts.split(",")]
    sentinels = [SplitResult(scheme, address.strip(), "", urlencode(theirs), "") for address in addresses]
    model = SplitResult(scheme, f"{credentials}{at}{addresses[0]}", f"/{database}", urlencode(own), "")
    return Target((_endpoint(model, parse),), tuple(_endpoint(each, parse) for each in sentinels), service)


def _endpoint(parts: SplitResult, parse: Parse) -> Endpoint:
    if parts.scheme not in ("redis", "rediss", "unix"):
        raise ValueError(
            "a Redis URL starts with redis://, rediss://, valkey://, valkeys://, unix:// or redis+sentinel://"
        )
    # redis-py would read a missing host as localhost and a bad database as 0: another lock altogether.
    if not (parts.path if parts.scheme == "unix" else parts.hostname):
        raise ValueError(f"the Redis URL names no host; {_ESCAPE_HINT}")
    if parts.scheme != "unix" and not re.fullmatch(r"/?\d*/?", parts.path):
        raise ValueError(f"the Redis URL's path must be a database number; {_ESCAPE_HINT}")
    if endpoint := parse(f"{parts.scheme}://{parts.netloc}{parts.path}?{parts.query}"):
        return endpoint
    raise ValueError(f"the Redis URL has a bad port or option; {_ESCAPE_HINT}")
