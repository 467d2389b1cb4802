#!/usr/bin/env bash
# Installs the last commit in three ways, and runs each binary's demo outside the checkout. Then
# builds a new crate that depends on the packaged library, and has it count words.
#
# The builds are debug builds in the checkout's target folder, so only panewise itself is compiled again.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly deadline_seconds=120
checkout=$(pwd -P)
CARGO_TARGET_DIR=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
export CARGO_TARGET_DIR
scratch=$(mktemp -d)
running=
trap '[[ -z $running ]] || kill "$running"; rm -rf "$scratch"' EXIT

fail() {
    echo "package-test.sh: $*" >&2
    exit 1
}

# Starts a command in an empty folder, with its output in $log.
start() {
    log=$(mktemp -p "$scratch")
    env --chdir="$(mktemp -d -p "$scratch")" "$@" >"$log" 2>&1 &
    running=$!
}

wait_for() {
    local deadline=$((SECONDS + deadline_seconds))
    until grep -Eq "$1" "$log"; do
        if ! kill -0 "$running" || ((SECONDS > deadline)); then fail "no /$1/ in: $(<"$log")"; fi
        sleep 0.1
    done
}

stop() {
    kill "$running"
    wait "$running" || fail "it did not stop cleanly: $(<"$log")"
    running=
}

install_and_start_demo() {
    local root=$scratch/$1
    cargo install --quiet --debug --locked --root "$root" "${@:2}"
    start "$root/bin/panewise" demo
    wait_for '^kafka +[0-9]+$'
    echo "ok: $1"
}

# Cargo refuses to package a checkout that has uncommitted changes.
cargo package --quiet --locked --no-verify
version=$(cargo pkgid | sed 's/.*[#@]//')
archive=$CARGO_TARGET_DIR/package/panewise-$version.crate
(($(wc -c <"$archive") < 1 << 20)) || fail "$archive is over 1 MiB"
# With the archive's old file times, cargo might take an earlier build for this one.
tar --touch -xzf "$archive" -C "$scratch"
unpacked=$scratch/panewise-$version

install_and_start_demo path --path "$checkout"
stop
install_and_start_demo git --git "file://$checkout" --rev "$(git rev-parse HEAD)"
stop

# The same versions and profile, so that the dependencies need no new build.
crate=$scratch/word-count
cargo new --quiet --vcs none "$crate"
cp examples/word_count.rs "$crate/src/main.rs"
cp Cargo.lock "$crate"
cat >>"$crate/Cargo.toml" <<TOML
panewise = { path = "$unpacked" }

[profile.dev]
debug = "line-tables-only"

[profile.dev.package."*"]
debug = false
TOML
cargo build --quiet --manifest-path "$crate/Cargo.toml"

# The last demo stays up, as its embedded broker has a topic of lines.
install_and_start_demo package --path "$unpacked"
brokers=$(grep -Eo -m 1 '127\.0\.0\.1:[0-9]+' <(grep 'kcat' "$log"))
counts=$(cd "$scratch" && KAFKA_BROKERS=$brokers timeout "$deadline_seconds" "$CARGO_TARGET_DIR/debug/word-count" |
    grep -E -m 1 '^\("kafka", [0-9]+\)$') || fail "the new crate counted no words"
stop
echo "ok: a new crate, which printed $counts"
