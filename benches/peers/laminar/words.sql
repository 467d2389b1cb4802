CREATE SOURCE lines (
  WATERMARK FOR _timestamp AS _timestamp - INTERVAL '0' SECOND
) FROM KAFKA (
  'bootstrap.servers' = '${BROKERS}', 'topic' = '${TOPIC}', 'group.id' = '${RESULTS}',
  'startup.mode' = 'earliest', 'latency.profile' = 'throughput',
-- A full channel pauses the consumer, which drops what it has fetched. Small fetches keep that
-- cheap, and keep the partitions in step.
  'reader.channel.capacity' = '200000', 'max.partition.fetch.bytes' = '131072',
  'queued.max.messages.kbytes' = '2048', 'kafka.fetch.queue.backoff.ms' = '5', 'metadata.columns' = 'timestamp'
) FORMAT RAW;

CREATE STREAM words AS SELECT unnest(string_to_array(value, ' ')) AS word, _timestamp AS ts FROM lines;

CREATE STREAM totals AS
SELECT hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND) AS until,
  word, count(*) AS n
FROM words
GROUP BY word,
  hop(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND),
  hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND)
EMIT ON WINDOW CLOSE;

CREATE SINK results FROM totals INTO KAFKA (
  'bootstrap.servers' = '${BROKERS}', 'topic' = '${RESULTS}',
  'latency.profile' = 'throughput', 'linger.ms' = '1', 'compression.type' = 'none'
) FORMAT JSON;
