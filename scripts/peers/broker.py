"""The broker, and the topics that last for one run."""

import os
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from .catalog import PARTITIONS
from .options import Options
from .places import REPOSITORY


@contextmanager
def running(options: Options) -> Iterator[None]:
    """A broker that this starts is ended afterwards. Its topics stay for the next time."""

    def kafka(command: str, check: bool = True) -> bool:
        done = subprocess.run(
            [REPOSITORY / "scripts/kafka.sh", command],
            env={**os.environ, "KAFKA_PORT": str(options.port)},
            stdout=subprocess.DEVNULL,
            check=check,
        )
        return done.returncode == 0

    was_running = kafka("status", check=False)
    kafka("start")
    try:
        yield
    finally:
        if not was_running:
            kafka("kill")


@contextmanager
def results_topic(options: Options) -> Iterator[str]:
    """A new topic, whose records are stamped as they arrive.

    Beside it are `NAME-input` and `NAME-commits`, for `latency`. Afterwards every topic that starts
    with its name is deleted, which takes those of Kafka Streams too.
    """
    admin, name = (
        AdminClient({"bootstrap.servers": options.brokers}),
        f"run-{uuid.uuid4().hex}",
    )
    topics = [
        NewTopic(name, 1, config={"message.timestamp.type": "LogAppendTime"}),
        NewTopic(f"{name}-input", PARTITIONS),
        NewTopic(f"{name}-commits", 1, config={"cleanup.policy": "compact"}),
    ]
    for created in admin.create_topics(topics).values():
        created.result()
    try:
        yield name
    finally:
        made = [topic for topic in admin.list_topics().topics if topic.startswith(name)]
        for deleted in admin.delete_topics(made).values():
            deleted.result()


@contextmanager
def reader(options: Options, topic: str) -> Iterator[Any]:
    consumer = Consumer(
        {
            "bootstrap.servers": options.brokers,
            "group.id": f"{topic}-reader",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
        }
    )
    try:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        yield consumer
    finally:
        consumer.close()
