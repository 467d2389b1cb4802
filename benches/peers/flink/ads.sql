CREATE TABLE ads (
  ad_id BIGINT, event_type STRING, cost BIGINT, ts BIGINT,
  event_time AS TO_TIMESTAMP_LTZ(ts, 3),
  WATERMARK FOR event_time AS event_time - INTERVAL '0.001' SECOND
) WITH (${SOURCE}, 'format' = 'json');

CREATE TABLE results (`until` TIMESTAMP(3), campaign BIGINT, n BIGINT, cost BIGINT) WITH (${SINK});

CREATE VIEW ad_views AS
SELECT campaign_of(ad_id) AS campaign, cost, event_time FROM ads WHERE event_type = 'view';

INSERT INTO results
SELECT window_end, campaign, COUNT(*), SUM(cost)
FROM TABLE(HOP(TABLE ad_views, DESCRIPTOR(event_time), INTERVAL '${SLIDE_SECONDS}' SECOND, INTERVAL '${WINDOW_SECONDS}' SECOND(3)))
GROUP BY window_start, window_end, campaign;
