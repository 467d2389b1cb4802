CREATE TABLE bids (
  auction BIGINT, price BIGINT, ts BIGINT,
  event_time AS TO_TIMESTAMP_LTZ(ts, 3),
  WATERMARK FOR event_time AS event_time - INTERVAL '0.001' SECOND
) WITH (${SOURCE}, 'format' = 'json');

CREATE TABLE results (`until` TIMESTAMP(3), auction BIGINT, n BIGINT, price BIGINT) WITH (${SINK});

CREATE VIEW totals AS
SELECT window_start, window_end, auction, COUNT(*) AS n, MAX(price) AS price
FROM TABLE(HOP(TABLE bids, DESCRIPTOR(event_time), INTERVAL '${SLIDE_SECONDS}' SECOND, INTERVAL '${WINDOW_SECONDS}' SECOND(3)))
GROUP BY window_start, window_end, auction;

INSERT INTO results
SELECT window_end, auction, n, price
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY n DESC, auction) AS place
  FROM totals
)
WHERE place <= 10;
