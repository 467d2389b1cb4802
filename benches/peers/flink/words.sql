CREATE TABLE lines (
  line BYTES,
  event_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL,
  WATERMARK FOR event_time AS event_time - INTERVAL '0.001' SECOND
) WITH (${SOURCE}, 'format' = 'raw');

CREATE TABLE results (`until` TIMESTAMP(3), word STRING, n BIGINT) WITH (${SINK});

CREATE VIEW words AS SELECT word, event_time FROM lines, LATERAL TABLE(words_of(line)) AS split(word);

INSERT INTO results
SELECT window_end, word, COUNT(*)
FROM TABLE(HOP(TABLE words, DESCRIPTOR(event_time), INTERVAL '${SLIDE_SECONDS}' SECOND, INTERVAL '${WINDOW_SECONDS}' SECOND(3)))
GROUP BY window_start, window_end, word;
