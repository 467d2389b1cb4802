CREATE SOURCE bids (
  auction BIGINT, price BIGINT, ts TIMESTAMP NOT NULL,
  WATERMARK FOR ts AS ts - INTERVAL '0' SECOND
) FROM KAFKA (${SOURCE}) FORMAT JSON;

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
-- Written as `place <= 10`, it would keep ten rows of all the windows that close together.
WHERE place BETWEEN 1 AND 10;

CREATE SINK results FROM totals INTO KAFKA (${SINK}) FORMAT JSON;
