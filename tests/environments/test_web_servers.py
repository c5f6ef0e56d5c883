"""uWSGI, gunicorn and uvicorn, each with an application that shares lock objects among its requests."""

import re
import sys

import pytest

from redislock.cache import Cache

UWSGI = ["uwsgi", "--http-socket", "fd://{fd}", "--master", "--processes", "3", "--die-on-term"]
UWSGI += ["--home", sys.prefix, "--module", "site_wsgi", "--need-app"]
GUNICORN = ["gunicorn", "--bind", "fd://{fd}", "site_wsgi:application"]
SERVERS = {
    "uwsgi": UWSGI,
    "uwsgi with threads": [*UWSGI, "--threads", "2"],
    "gunicorn preloaded": [*GUNICORN, "--workers", "3", "--preload"],
    "gunicorn gevent": [*GUNICORN, "--worker-class", "gevent"],
    "gunicorn gevent preloaded": [*GUNICORN, "--worker-class", "gevent", "--preload"],
}


def complaints(log):
    # gevent says this of any preloaded application that has imported ssl, as redis-py does.
    log = re.sub(r".*MonkeyPatchWarning: Monkey-patching ssl.*\n.*", "", log)
    return re.findall(r".*(?:Traceback|Warning:|Exception ignored|was lost|Segmentation).*", log)


@pytest.mark.parametrize("use_at_import", ["", "yes"], ids=["unused at import", "used at import"])
@pytest.mark.parametrize("name", SERVERS)
def test_a_wsgi_server(host, db, name, use_at_import):
    db.set("price", "old")
    # As the safety page asks: a worker would hang if one of the master's threads had the GIL at the fork.
    hooks = ["--py-call-uwsgi-fork-hooks"] if use_at_import and "uwsgi" in name else []
    process = host.serve(*SERVERS[name], *hooks, USE_AT_IMPORT=use_at_import)

    sales = host.get_at_once("/sell", 6)
    assert all(sale.startswith("1 ") for sale in sales), sales
    _, tokens, fences, pids = (set(column) for column in zip(*map(str.split, sales), strict=True))
    assert len(tokens) == len(fences) == 6
    assert "gevent" in name or len(pids) > 1

    assert host.get_at_once("/export", 3) == ["own permit"] * 3
    Cache(host.locks).write("price", lambda: db.set("price", "new"))
    assert host.get_at_once("/linger", 3) == ["renewed"] * 3
    assert host.get_at_once("/price_everywhere", 3) == ["new"] * 3
    assert list(host.locks.list()) == []

    process.terminate()
    assert process.wait(15) == 0
    assert complaints(host.log) == []


def test_uvicorn_on_uvloop(host):
    process = host.serve(
        *("uvicorn", "site_asgi:application", "--fd", "{fd}", "--loop", "uvloop", "--lifespan", "off")
    )
    answers = [answer.split() for answer in [*host.get_at_once("/0.02", 12), host.get("/2")]]
    assert {(inside, loop) for inside, _, loop in answers} == {("1", "uvloop")}
    assert len({fence for _, fence, _ in answers}) == 13
    process.terminate()
    process.wait(15)
    assert complaints(host.log) == []
