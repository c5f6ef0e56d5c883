#!/bin/sh
# Runs the suite on each server, Python and redis-py. Needs micromamba, mamba or conda. Arguments go to pytest;
# ROWS="server:python:redis-py ..." picks other combinations. A Python such as 3.14t is the free-threaded build.
set -eu
ROWS=${ROWS:-"redis-server=6.2:3.11:redis==5.3.0 redis-server=7:3.13:redis==5.3.0 redis-server=8:3.13:redis valkey-server:3.11:redis
    redis-server=8:3.14:redis valkey-server:3.14t:redis"}
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "make matrix needs micromamba, mamba or conda" >&2
    exit 1
}
create() { [ -d "$1" ] || "$conda" create --yes --quiet --prefix "$1" --override-channels -c conda-forge "$2"; }

failed=""
for row in $ROWS; do
    server=${row%%:*} client=${row##*:}
    python=${row#*:} && python=${python%:*}
    servers="$PWD/.tools/$(echo "$server" | tr -d =)" pythons="$PWD/.tools/python$python"
    venv="$PWD/.tools/venv$python-$(echo "$client" | tr -d =)"
    create "$servers" "$server"
    unset PYTHON_GIL
    case $python in
    # Without PYTHON_GIL=0, importing hiredis turns the GIL back on, and the row would test nothing new.
    *t) create "$pythons" "python-freethreading=${python%t}"; export PYTHON_GIL=0 ;;
    *) create "$pythons" "python=$python" ;;
    esac
    [ -d "$venv" ] || "$pythons/bin/python" -m venv "$venv"
    # Celery first: with everything at once, pip searches for minutes for one that accepts an old redis-py.
    "$venv/bin/pip" install --quiet 'celery[redis]' "$client"
    "$venv/bin/pip" install --quiet --upgrade --editable '.[test]' "$client"
    # Under this name it comes before any other server on PATH.
    [ -e "$servers/bin/redis-server" ] || ln -s valkey-server "$servers/bin/redis-server"
    echo "== $("$servers/bin/redis-server" --version | cut -d' ' -f1-3), Python $python," \
        "redis-py $("$venv/bin/python" -c 'import redis; print(redis.__version__)')"
    PATH="$venv/bin:$servers/bin:$PATH" "$venv/bin/pytest" -q -n 4 "$@" || failed="$failed $row"
done
[ -z "$failed" ] || { echo "Failed:$failed" >&2; exit 1; }
