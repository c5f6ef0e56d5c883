#!/bin/sh
# Makes sure that a real Prometheus is on PATH, or in .tools/prometheus/bin, where the tests also look.
set -eu
has() { command -v "$1" >/dev/null 2>&1; }
prefix=$PWD/.tools/prometheus

if has prometheus || [ -x "$prefix/bin/prometheus" ]; then exit 0; fi
echo "The tests of the alert rules need a real Prometheus; installing one."
for conda in micromamba mamba conda; do
    if has $conda; then
        exec $conda create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge prometheus
    fi
done
if has apt-get; then
    # Only unpacked: to install the package would start a service on the default port.
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    mkdir -p "$prefix/bin"
    cd "$prefix"
    apt-get download -qq prometheus
    dpkg-deb --extract prometheus_*.deb package
    rm prometheus_*.deb
    exec ln -sf ../package/usr/bin/prometheus bin/prometheus
fi
if has brew; then exec brew install prometheus; fi
echo "Found no conda, apt or Homebrew. Put prometheus on PATH." >&2
exit 1
