"""The workloads and the engines."""

from dataclasses import dataclass

PARTITIONS = 4
FIRST_TIME = 1_700_000_000_000
EVENTS_PER_MS = 50


class NoFigure(Exception):
    """Why a run gives no figure."""


@dataclass(frozen=True)
class Workload:
    name: str
    # Names the records, and each engine's job for them.
    job: str
    events: int
    window_ms: int
    slide_ms: int
    # The event time in one batch of Spark Structured Streaming.
    batch_ms: int

    @property
    def is_long(self) -> bool:
        return self.window_ms > 100 * self.slide_ms


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("words", "words", 10_000_000, 20_000, 5_000, 5_000),
        Workload("ads", "ads", 20_000_000, 10_000, 1_000, 20_000),
        Workload("hot", "hot", 10_000_000, 10_000, 2_000, 10_000),
        Workload("hot-long", "hot", 60_000_000, 600_000, 2_000, 2_000),
    ]
}
# `ads` with a short slide, so that a run has enough windows for a percentile. Its records
# are sent as it runs.
LATENCY = Workload(
    "latency", "latency", events=0, window_ms=2_000, slide_ms=200, batch_ms=0
)


@dataclass(frozen=True)
class Engine:
    name: str
    label: str
    # What `install` builds for it.
    build: str
    jobs: tuple[str, ...] = ("words", "ads", "hot")
    # For the JVM's: the Maven module, the main class, and the heap in MiB under a short window.
    module: str = ""
    main: str = ""
    heap: int = 0

    @property
    def is_peer(self) -> bool:
        return self.build != "panewise"


ALL_JOBS = ("words", "ads", "hot", "latency")
ENGINES = {
    engine.name: engine
    for engine in [
        Engine("floor", "floor", "panewise"),
        Engine("panewise", "panewise, job file", "panewise", ALL_JOBS),
        Engine("typed", "panewise, typed API", "panewise", ("words", "ads")),
        Engine("laminar", "LaminarDB", "laminar", ALL_JOBS),
        Engine("flink", "Flink SQL", "jvm", ALL_JOBS, "flink", "Flink", 1024),
        Engine(
            "kafka-streams",
            "Kafka Streams",
            "jvm",
            ALL_JOBS,
            "kafka-streams",
            "Streams",
            512,
        ),
        Engine(
            "dstreams",
            "Spark DStreams",
            "jvm",
            module="spark",
            main="DStreams",
            heap=1024,
        ),
        Engine(
            "structured",
            "Spark Structured Streaming",
            "jvm",
            module="spark",
            main="Structured",
            heap=2048,
        ),
    ]
}
