#!/usr/bin/env bash
# Runs a schema registry on loopback until it is interrupted, for tests and trying things out.
#
#   scripts/registry.sh [PORT]   serves Confluent's API at http://127.0.0.1:PORT/apis/ccompat/v6;
#                                the default is 8081, and 0 takes any free port
#   scripts/registry.sh fetch    only downloads it
#
# It is Apicurio Registry, which keeps its schemas in memory.
set -euo pipefail

readonly version=2.3.1.Final
readonly name=apicurio-registry-app-$version

cache=${XDG_CACHE_HOME:-$HOME/.cache}/panewise

if [[ ! -d $cache/$name ]]; then
    echo "Fetching Apicurio Registry $version into $cache/$name" >&2
    mkdir -p "$cache"
    work=$(mktemp -d "$cache/fetch.XXXXXX")
    if ! mvn --batch-mode -Dartifact="io.apicurio:apicurio-registry-app:$version:tar.gz:all" \
        -DoutputDirectory="$work" org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy \
        >"$work/maven.log" 2>&1; then
        tail -n 20 "$work/maven.log" >&2
        rm -rf "$work"
        exit 1
    fi
    mkdir "$work/$name"
    tar -xzf "$work/$name-all.tar.gz" -C "$work/$name"
    # The folder appears whole or not at all. Losing a race with another fetch is fine.
    mv "$work/$name" "$cache/" 2>/dev/null || [[ -d $cache/$name ]]
    rm -rf "$work"
fi

[[ ${1:-} == fetch ]] && exit
exec java -Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC \
    -Dquarkus.http.host=127.0.0.1 -Dquarkus.http.port="${1:-8081}" \
    -jar "$cache/$name/$name-runner.jar"
