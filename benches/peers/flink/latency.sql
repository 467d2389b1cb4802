SET 'parallelism.default' = '1';
SET 'execution.buffer-timeout.interval' = '1 ms';
SET 'pipeline.auto-watermark-interval' = '5 ms';

CREATE TABLE ads (
  ad_id BIGINT, event_type STRING, cost BIGINT, ts BIGINT,
  event_time AS TO_TIMESTAMP_LTZ(ts, 3),
  WATERMARK FOR event_time AS event_time - INTERVAL '0.001' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = '${TOPIC}',
  'properties.bootstrap.servers' = '${BROKERS}',
  'properties.group.id' = '${RESULTS}',
  'scan.startup.mode' = 'earliest-offset',
  'properties.fetch.max.wait.ms' = '10',
  'format' = 'json'
);

CREATE TABLE results (`until` TIMESTAMP(3), campaign BIGINT, n BIGINT, cost BIGINT) WITH (
  'connector' = 'kafka',
  'topic' = '${RESULTS}',
  'properties.bootstrap.servers' = '${BROKERS}',
  'properties.linger.ms' = '0',
  'properties.retry.backoff.ms' = '5',
  'properties.transaction.timeout.ms' = '60000',
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = '${RESULTS}',
  'sink.transaction-naming-strategy' = 'POOLING',
  'format' = 'json'
);

CREATE VIEW ad_views AS
SELECT campaign_of(ad_id) AS campaign, cost, event_time FROM ads WHERE event_type = 'view';

INSERT INTO results
SELECT window_end, campaign, COUNT(*), SUM(cost)
FROM TABLE(HOP(TABLE ad_views, DESCRIPTOR(event_time), INTERVAL '${SLIDE_SECONDS}' SECOND, INTERVAL '${WINDOW_SECONDS}' SECOND(3)))
GROUP BY window_start, window_end, campaign;
