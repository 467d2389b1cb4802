CREATE TABLE lines (
  line BYTES,
  event_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL,
  WATERMARK FOR event_time AS event_time - INTERVAL '0.001' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = '${TOPIC}',
  'properties.bootstrap.servers' = '${BROKERS}',
  'properties.group.id' = '${RESULTS}',
  'scan.startup.mode' = 'earliest-offset',
  'properties.max.poll.records' = '10000',
  'properties.receive.buffer.bytes' = '1048576',
  'scan.watermark.alignment.group' = 'all',
  'scan.watermark.alignment.max-drift' = '5 s',
  'scan.watermark.alignment.update-interval' = '50 ms',
  'format' = 'raw'
);

CREATE TABLE results (`until` TIMESTAMP(3), word STRING, n BIGINT) WITH (
  'connector' = 'kafka',
  'topic' = '${RESULTS}',
  'properties.bootstrap.servers' = '${BROKERS}',
  'properties.batch.size' = '262144',
  'format' = 'json'
);

CREATE VIEW words AS SELECT word, event_time FROM lines, LATERAL TABLE(words_of(line)) AS split(word);

INSERT INTO results
SELECT window_end, word, COUNT(*)
FROM TABLE(HOP(TABLE words, DESCRIPTOR(event_time), INTERVAL '${SLIDE_SECONDS}' SECOND, INTERVAL '${WINDOW_SECONDS}' SECOND(3)))
GROUP BY window_start, window_end, word;
