CREATE SOURCE lines (
  value VARCHAR,
  WATERMARK FOR _timestamp AS _timestamp - INTERVAL '0' SECOND
) FROM KAFKA (
  'bootstrap.servers' = '${BROKERS}', 'topic' = '${TOPIC}', 'group.id' = '${RESULTS}',
  'startup.mode' = 'earliest', 'latency.profile' = 'throughput', 'metadata.columns' = 'timestamp'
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
  'latency.profile' = 'throughput'
) FORMAT JSON;
