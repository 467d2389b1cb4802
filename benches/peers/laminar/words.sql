CREATE SOURCE lines (
  WATERMARK FOR _timestamp AS _timestamp - INTERVAL '0' SECOND
) FROM KAFKA (${SOURCE}, 'metadata.columns' = 'timestamp') FORMAT RAW;

CREATE STREAM words AS SELECT unnest(string_to_array(value, ' ')) AS word, _timestamp AS ts FROM lines;

CREATE STREAM totals AS
SELECT hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND) AS until,
  word, count(*) AS n
FROM words
GROUP BY word,
  hop(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND),
  hop_end(ts, INTERVAL '${SLIDE_MS}' MILLISECOND, INTERVAL '${WINDOW_MS}' MILLISECOND)
EMIT ON WINDOW CLOSE;

CREATE SINK results FROM totals INTO KAFKA (${SINK}) FORMAT JSON;
