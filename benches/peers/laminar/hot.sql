CREATE SOURCE bids (
  auction BIGINT, price BIGINT, ts TIMESTAMP NOT NULL,
  WATERMARK FOR ts AS ts - INTERVAL '0' SECOND
) FROM KAFKA (
  'bootstrap.servers' = '${BROKERS}', 'topic' = '${TOPIC}', 'group.id' = '${RESULTS}',
  'startup.mode' = 'earliest', 'latency.profile' = 'throughput'
) FORMAT JSON;

CREATE STREAM auctions AS
SELECT hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND) AS until,
  auction, count(*) AS n, max(price) AS price
FROM bids
GROUP BY auction,
  hop(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND),
  hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND)
EMIT ON WINDOW CLOSE;

CREATE STREAM totals AS
SELECT until, auction, n, price
FROM (SELECT *, row_number() OVER (PARTITION BY until ORDER BY n DESC, auction) AS place FROM auctions)
WHERE place <= 10;

CREATE SINK results FROM totals INTO KAFKA (
  'bootstrap.servers' = '${BROKERS}', 'topic' = '${RESULTS}',
  'latency.profile' = 'throughput'
) FORMAT JSON;
