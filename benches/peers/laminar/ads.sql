CREATE SOURCE ads (
  ad_id BIGINT, event_type VARCHAR, cost BIGINT, ts TIMESTAMP NOT NULL,
  WATERMARK FOR ts AS ts - INTERVAL '0' SECOND
) FROM KAFKA (
  'bootstrap.servers' = '${BROKERS}', 'topic' = '${TOPIC}', 'group.id' = '${RESULTS}',
  'startup.mode' = 'earliest', 'latency.profile' = 'throughput'
) FORMAT JSON;

-- With checkpoints on, a table can only be loaded from a database or a lake. An array stands in.
CREATE STREAM views AS
SELECT array_element(make_array(${CAMPAIGNS}), ad_id + 1) AS campaign, cost, ts
FROM ads WHERE event_type = 'view';

CREATE STREAM totals AS
SELECT hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND) AS until,
  campaign, count(*) AS n, sum(cost) AS cost
FROM views
GROUP BY campaign,
  hop(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND),
  hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND)
EMIT ON WINDOW CLOSE;

CREATE SINK results FROM totals INTO KAFKA (
  'bootstrap.servers' = '${BROKERS}', 'topic' = '${RESULTS}',
  'latency.profile' = 'throughput'
) FORMAT JSON;
