#!/bin/sh
# Makes sure that a real server is on PATH, or in .tools/redis/bin, which the Makefile adds to it.
set -eu
has() { command -v "$1" >/dev/null 2>&1; }

if has redis-server || has valkey-server; then exit 0; fi
echo "The tests need a real Redis server; installing one."
for conda in micromamba mamba conda; do
    if has $conda; then
        exec $conda create --yes --quiet --prefix "$PWD/.tools/redis" --override-channels -c conda-forge redis-server
    fi
done
if has apt-get; then
    # Not the redis-server package, which would start a service on the default port.
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo apt-get install -y -qq redis-tools
    mkdir -p .tools/redis/bin
    exec ln -sf "$(command -v redis-check-rdb)" .tools/redis/bin/redis-server # one program, several names
fi
if has brew; then exec brew install redis; fi
echo "Found no conda, apt or Homebrew. Put redis-server or valkey-server on PATH." >&2
exit 1
