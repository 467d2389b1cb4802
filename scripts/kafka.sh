#!/usr/bin/env bash
# Runs one Apache Kafka node on loopback, for tests, benchmarks and trying things out.
set -euo pipefail

usage() {
    cat >&2 <<'USAGE'
usage: scripts/kafka.sh COMMAND

  start              start the broker unless it runs, wait until it is ready, print host:port
  stop               stop the broker and delete its topics
  kill               end the broker with SIGKILL and keep its topics for the next start
  status             print host:port if the broker runs, else exit 1
  tool NAME [ARGS]   run one of Kafka's tools against the broker: topics, consumer-groups,
                     configs, get-offsets, delete-records, transactions, console-consumer,
                     console-producer

environment:
  KAFKA_PORT              client port (default 19092)
  KAFKA_CONTROLLER_PORT   controller port (default KAFKA_PORT + 1)
  KAFKA_STATE_DIR         folder for data, log and process id (default: one per port, in the cache)
  KAFKA_JAVA_OPTIONS      more options for the broker's JVM, such as -Xmx2g
  KAFKA_CERTIFICATES      a folder with ca.crt, server.crt, server.key, misnamed.crt and misnamed.key
                          as PEM; adds four secured listeners to a broker that has no data yet
  KAFKA_SECURED_PORTS     their ports (default: the four after KAFKA_PORT + 1): TLS; mutual TLS;
                          SASL over TLS; and TLS with the misnamed certificate
  KAFKA_PASSWORD          that of the user `panewise`, for PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512
USAGE
    exit 2
}

readonly kafka_version=4.4.0
readonly log4j_version=2.25.5
readonly start_deadline_seconds=180

cache=${XDG_CACHE_HOME:-$HOME/.cache}/panewise
jars=$cache/kafka-$kafka_version
port=${KAFKA_PORT:-19092}
controller_port=${KAFKA_CONTROLLER_PORT:-$((port + 1))}
address=127.0.0.1:$port
state=${KAFKA_STATE_DIR:-$cache/broker-$port}
[[ $state == /* ]] || state=$PWD/$state

fail() {
    echo "kafka.sh: $*" >&2
    exit 1
}

require() {
    command -v "$1" >/dev/null || fail "$1 is missing; scripts/install-tools.sh installs it"
}

fetch_jars() {
    [[ -d $jars ]] && return
    require mvn
    echo "Fetching Apache Kafka $kafka_version into $jars" >&2
    mkdir -p "$cache"
    local work
    work=$(mktemp -d "$cache/fetch.XXXXXX")
    cat >"$work/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>kafka-jars</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>$kafka_version</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId>
      <version>$kafka_version</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId>
      <version>$log4j_version</version>
    </dependency>
  </dependencies>
</project>
POM
    if ! mvn --batch-mode --file "$work/pom.xml" -DincludeScope=runtime \
        -DoutputDirectory="$work/kafka-$kafka_version" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
        >"$work/maven.log" 2>&1; then
        tail -n 20 "$work/maven.log" >&2
        rm -rf "$work"
        fail "Maven could not fetch Kafka"
    fi
    # The folder appears whole or not at all. Losing a race with another fetch is fine.
    mv "$work/kafka-$kafka_version" "$cache/" 2>/dev/null || [[ -d $jars ]]
    rm -rf "$work"
}

write_configuration() {
    cat >"$state/server.properties" <<PROPERTIES
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://$address,CONTROLLER://127.0.0.1:$controller_port
advertised.listeners=PLAINTEXT://$address
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs=$state/data

# One node holds the only copy of the internal topics.
offsets.topic.replication.factor=1
offsets.topic.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
share.coordinator.state.topic.num.partitions=1

# Workloads may be dated years ago, and a record may be 16 MiB plus its framing.
log.retention.ms=-1
message.max.bytes=17825792
replica.fetch.max.bytes=17825792

# Stay small.
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=1048576
num.io.threads=4
num.network.threads=2

# Do soon what tests wait for: compacting, expiring transactions, rejoining after a kill.
log.cleaner.backoff.ms=500
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
PROPERTIES
    cat >"$state/log4j2.properties" <<'PROPERTIES'
appender.out.type=Console
appender.out.name=out
appender.out.target=SYSTEM_ERR
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.ready.name=kafka.server.KafkaRaftServer
logger.ready.level=INFO
logger.fenced.name=org.apache.kafka.controller.ReplicationControlManager
logger.fenced.level=INFO
PROPERTIES
}

# Of two lines for one property, the later counts.
add_secured_listeners() {
    local ports names=(TLS MUTUAL SASL MISNAMED) listeners=PLAINTEXT://$address index identity
    read -r -a ports <<<"${KAFKA_SECURED_PORTS:-$(seq -s ' ' $((port + 2)) $((port + 5)))}"
    for index in "${!names[@]}"; do
        listeners+=,${names[index]}://127.0.0.1:${ports[index]}
    done
    for identity in server misnamed; do
        (umask 077 && cat "$KAFKA_CERTIFICATES/$identity".{key,crt} >"$state/$identity.pem")
    done
    local modules=org.apache.kafka.common.security
    cat >>"$state/server.properties" <<PROPERTIES

listeners=$listeners,CONTROLLER://127.0.0.1:$controller_port
advertised.listeners=$listeners
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL,MISNAMED:SSL
ssl.keystore.type=PEM
ssl.keystore.location=$state/server.pem
ssl.truststore.type=PEM
ssl.truststore.location=$KAFKA_CERTIFICATES/ca.crt
listener.name.misnamed.ssl.keystore.location=$state/misnamed.pem
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl.plain.sasl.jaas.config=$modules.plain.PlainLoginModule required user_panewise="$KAFKA_PASSWORD";
listener.name.sasl.scram-sha-256.sasl.jaas.config=$modules.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config=$modules.scram.ScramLoginModule required;
PROPERTIES
}

run_class() {
    java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$jars/*" "$@"
}

# A recorded id may since have gone to another process, so its command line must match too.
is_broker() {
    [[ $(ps -ww -o args= -p "$1" 2>/dev/null) == *"kafka.Kafka $state/server.properties"* ]]
}

running_pid() {
    local pid
    pid=$(cat "$state/pid" 2>/dev/null) && is_broker "$pid" && echo "$pid"
}

prepare() {
    fetch_jars
    mkdir -p "$state"
    write_configuration
    local users=()
    if [[ -n ${KAFKA_CERTIFICATES:-} ]]; then
        [[ -n ${KAFKA_PASSWORD:-} ]] || fail "KAFKA_CERTIFICATES needs KAFKA_PASSWORD"
        add_secured_listeners
        users=(--add-scram=SCRAM-SHA-{256,512}"=[name=panewise,password=$KAFKA_PASSWORD]")
    fi
    if [[ ! -f $state/data/meta.properties ]]; then
        # Each cluster gets its own id: 16 random bytes, as Kafka spells them.
        local cluster_id
        cluster_id=$(head -c 16 /dev/urandom | base64 | tr -d '=' | tr '+/' 'AB')
        run_class kafka.tools.StorageTool format --cluster-id "$cluster_id" ${users[@]+"${users[@]}"} \
            --config "$state/server.properties" >"$state/broker.log" 2>&1 ||
            fail "could not format $state/data: $(tail -n 20 "$state/broker.log")"
    fi
}

# Starts the JVM, with these overrides of its properties.
spawn() {
    local options
    read -r -a options <<<"-Xms128m -Xmx512m -XX:+UseSerialGC ${KAFKA_JAVA_OPTIONS:-}"
    # Emptied here, so that the last run's "started" line is gone before anyone looks for it.
    : >"$state/broker.log"
    nohup java "${options[@]}" -Dlog4j2.configurationFile="$state/log4j2.properties" \
        -cp "$jars/*" kafka.Kafka "$state/server.properties" "${@/#/--override=}" \
        </dev/null >>"$state/broker.log" 2>&1 &
    echo $! >"$state/pid"
}

wait_for_log() {
    local pid deadline=$((SECONDS + start_deadline_seconds))
    pid=$(cat "$state/pid")
    until grep -q "$1" "$state/broker.log"; do
        if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
            end_broker
            grep -v '^[[:space:]]' "$state/broker.log" | tail -n 20 >&2
            fail "the broker did not start; see $state/broker.log." \
                "If port $port or $controller_port is taken, set KAFKA_PORT."
        fi
        sleep 0.1
    done
}

# A killed node would come back as the leader that it was, and lose that role when its old session
# ends. Kafka 4.4 drops the markers of a transaction that it is finishing at that moment, which then
# hangs for good. So the controller first runs alone, and ends the old session.
fence_killed_broker() {
    rm "$state/data/.unfenced"
    spawn process.roles=controller "listeners=CONTROLLER://127.0.0.1:$controller_port" \
        "advertised.listeners=CONTROLLER://127.0.0.1:$controller_port" \
        broker.session.timeout.ms=100 controller.quorum.append.linger.ms=0
    wait_for_log 'Fencing broker 1'
    # Asked rather than killed, so that it stores what it decided.
    end_broker TERM
}

start() {
    require java
    require ps
    if ! running_pid >/dev/null; then
        prepare
        if [[ -f $state/data/.unfenced ]]; then fence_killed_broker; fi
        spawn
    fi
    wait_for_log 'Kafka Server started'
    touch "$state/data/.unfenced"
    echo "$address"
}

# Nothing here needs an orderly shutdown, which takes seconds: the data is either about to be
# deleted, or meant to see a crash.
end_broker() {
    local pid
    if pid=$(running_pid); then
        kill "-${1:-KILL}" "$pid"
        # Its ports are free only once its last thread has gone. A zombie has just one left.
        until [[ $(ps -o stat= -p "$pid" || echo Z) =~ ^[[:space:]]*Z[^l]*$ ]]; do
            sleep 0.05
        done
    fi
    rm -f "$state/pid"
}

tool() {
    local class
    case ${1:-} in
        topics) class=org.apache.kafka.tools.TopicCommand ;;
        consumer-groups) class=org.apache.kafka.tools.consumer.group.ConsumerGroupCommand ;;
        configs) class=org.apache.kafka.tools.ConfigCommand ;;
        get-offsets) class=org.apache.kafka.tools.GetOffsetShell ;;
        delete-records) class=org.apache.kafka.tools.DeleteRecordsCommand ;;
        transactions) class=org.apache.kafka.tools.TransactionsCommand ;;
        console-consumer) class=org.apache.kafka.tools.consumer.ConsoleConsumer ;;
        console-producer) class=org.apache.kafka.tools.ConsoleProducer ;;
        *) usage ;;
    esac
    shift
    require java
    fetch_jars
    if [[ " $*" == *" --bootstrap-server"* ]]; then
        run_class "$class" "$@"
    else
        run_class "$class" --bootstrap-server "$address" "$@"
    fi
}

case ${1:-} in
    start) start ;;
    stop)
        end_broker
        # KAFKA_STATE_DIR may name any folder, so delete only what is plainly a broker's data.
        if [[ -f $state/data/meta.properties ]]; then rm -rf "$state/data"; fi
        ;;
    kill) end_broker ;;
    status) running_pid >/dev/null && echo "$address" ;;
    tool) tool "${@:2}" ;;
    *) usage ;;
esac
