#!/usr/bin/env bash
# Runs PostgreSQL and Redis on loopback, for tests, benchmarks and trying things out.
set -euo pipefail

usage() {
    cat >&2 <<'USAGE'
usage: scripts/stores.sh COMMAND [postgres|redis]     (default: both)

  start    start the server unless it runs, and print its URL as a line for `eval`
  stop     stop the server and delete its data
  kill     end the server as a crash would, and keep its data for the next start
  status   print that line if the server runs, else exit 1

environment:
  POSTGRES_PORT       default 15432
  REDIS_PORT          default 16379
  STORES_STATE_DIR    folder for data and logs (default: one in /tmp)
  POSTGRES_CA, POSTGRES_CERTIFICATE, POSTGRES_KEY
                      PEM files that turn TLS on. The role `client` then logs in by certificate
USAGE
    exit 2
}

postgres_port=${POSTGRES_PORT:-15432}
redis_port=${REDIS_PORT:-16379}
# Not in the home folder, which PostgreSQL cannot enter if this is root's.
state=${STORES_STATE_DIR:-/tmp/panewise-stores-$EUID}
[[ $state == /* ]] || state=$PWD/$state
postgres_folder=$state/postgres-$postgres_port
redis_folder=$state/redis-$redis_port

fail() {
    echo "stores.sh: $*" >&2
    exit 1
}

# Runs one of PostgreSQL's programs. They refuse to run as root, and Debian keeps them off PATH.
postgres_program() {
    local program
    program=$(printf '%s\n' /usr/lib/postgresql/*/bin/"$1" | sort -V | tail -n 1)
    [[ -x $program ]] || program=$(command -v "$1") ||
        fail "$1 is missing; scripts/install-tools.sh installs it"
    local command=("$program" "${@:2}")
    if ((EUID == 0)); then
        command=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "${command[@]}")
    fi
    (cd / && PGDATA=$postgres_folder/data LC_ALL=C "${command[@]}")
}

postgres_runs() {
    [[ -d $postgres_folder/data ]] && postgres_program pg_ctl status >/dev/null 2>&1
}

hand_to_postgres() {
    if ((EUID == 0)); then chown -R nobody "$postgres_folder"; fi
}

create_postgres() {
    rm -rf "$postgres_folder"
    mkdir -m 700 "$postgres_folder"
    od -An -N12 -tx1 /dev/urandom | tr -d ' \n' >"$postgres_folder/password"
    hand_to_postgres
    postgres_program initdb --no-sync --encoding UTF8 --username postgres \
        --auth scram-sha-256 --pwfile "$postgres_folder/password" >/dev/null
    local data=$postgres_folder/data
    cat >>"$data/postgresql.conf" <<SETTINGS
listen_addresses = '127.0.0.1'
port = $postgres_port
unix_socket_directories = ''
timezone = 'UTC'
max_connections = 300
# /dev/shm is small in containers.
dynamic_shared_memory_type = mmap
SETTINGS
    if [[ -n ${POSTGRES_KEY:-} ]]; then
        install -m 600 "$POSTGRES_KEY" "$data/server.key"
        install -m 600 "$POSTGRES_CERTIFICATE" "$data/server.crt"
        install -m 600 "$POSTGRES_CA" "$data/root.crt"
        printf '%s\n' "ssl = on" "ssl_ca_file = 'root.crt'" >>"$data/postgresql.conf"
        printf '%s\n' "hostssl all client 127.0.0.1/32 cert" \
            "host all all 127.0.0.1/32 scram-sha-256" >"$data/pg_hba.conf"
        hand_to_postgres
    fi
    touch "$postgres_folder/created"
}

postgres_start() {
    [[ -f $postgres_folder/created ]] || create_postgres
    postgres_program pg_ctl start --timeout 120 --log "$postgres_folder/log" >/dev/null ||
        fail "PostgreSQL did not start: $(tail -n 5 "$postgres_folder/log")"
}

postgres_kill() {
    postgres_program pg_ctl stop --timeout 120 --mode immediate >/dev/null
}

postgres_url() {
    local password
    password=$(<"$postgres_folder/password")
    echo "export POSTGRES_URL=postgres://postgres:$password@127.0.0.1:$postgres_port/postgres"
}

# Through a socket in its own folder, so that no other server on the port is taken for it.
redis_command() {
    redis-cli -s "$redis_folder/socket" "$@" 2>/dev/null
}

redis_runs() {
    [[ $(redis_command ping) == PONG ]]
}

redis_start() {
    command -v redis-server >/dev/null ||
        fail "redis-server is missing; scripts/install-tools.sh installs it"
    (umask 077 && mkdir -p "$redis_folder")
    redis-server --bind 127.0.0.1 --port "$redis_port" --unixsocket "$redis_folder/socket" \
        --dir "$redis_folder" --logfile log --pidfile pid --appendonly yes --daemonize yes
    local deadline=$((SECONDS + 30))
    until redis_runs; do
        ((SECONDS < deadline)) || fail "Redis did not start: $(tail -n 5 "$redis_folder/log")"
        sleep 0.05
    done
}

redis_kill() {
    kill -KILL "$(<"$redis_folder/pid")"
    while redis_runs; do sleep 0.05; done
}

redis_url() {
    echo "export REDIS_URL=redis://127.0.0.1:$redis_port"
}

[[ $# -le 2 && ${1:-} =~ ^(start|stop|kill|status)$ && ${2:-} =~ ^(postgres|redis|)$ ]] || usage
mkdir -p "$state"
[[ -O $state && ! -L $state ]] || fail "$state belongs to someone else"
chmod 711 "$state"

for server in ${2:-postgres redis}; do
    case $1 in
    start)
        "${server}_runs" || "${server}_start"
        "${server}_url"
        ;;
    status)
        "${server}_runs" || exit 1
        "${server}_url"
        ;;
    kill | stop)
        if "${server}_runs"; then "${server}_kill"; fi
        folder=${server}_folder
        if [[ $1 == stop ]]; then rm -rf "${!folder}"; fi
        ;;
    esac
done
