CREATE SOURCE ads (
  ad_id BIGINT, event_type VARCHAR, cost BIGINT, ts TIMESTAMP NOT NULL,
  WATERMARK FOR ts AS ts - INTERVAL '0' SECOND
) FROM KAFKA (${SOURCE}) FORMAT JSON;

-- With checkpoints on, a table can only be loaded from a database or a lake. DataFusion turns
-- this CASE into a hash table.
CREATE STREAM views AS
SELECT CASE ad_id ${CAMPAIGNS} END AS campaign, cost, ts
FROM ads WHERE event_type = 'view';

CREATE STREAM totals AS
SELECT hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND) AS until,
  campaign, count(*) AS n, sum(cost) AS cost
FROM views
GROUP BY campaign,
  hop(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND),
  hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND)
EMIT ON WINDOW CLOSE;

CREATE SINK results FROM totals INTO KAFKA (${SINK}) FORMAT JSON;
