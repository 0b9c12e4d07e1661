# Tests of alerts.yml, for `promtool test rules`. A series has one sample a minute, from minute 0.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a feed that three members report is one alert, also while its reason changes
    interval: 1m
    input_series:
      - series: streambook_feed_unhealthy{job="streambook", instance="a", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="stale", silenced="false"}
        values: 1x1 stale
      - series: streambook_feed_unhealthy{job="streambook", instance="b", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="stale", silenced="false"}
        values: 1x1 stale
      - series: streambook_feed_unhealthy{job="streambook", instance="c", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="stale", silenced="false"}
        values: 1x1 stale
      - series: streambook_feed_unhealthy{job="streambook", instance="a", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="absent", silenced="false"}
        values: _x2 1x5
      - series: streambook_feed_unhealthy{job="streambook", instance="b", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="absent", silenced="false"}
        values: _x2 1x5
      - series: streambook_feed_unhealthy{job="streambook", instance="c", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="absent", silenced="false"}
        values: _x2 1x5
    alert_rule_test:
      - {alertname: StreambookFeedDown, eval_time: 1m, exp_alerts: []}
      - alertname: StreambookFeedDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t, exchange: x, market_type: spot, symbol: A, datatype: trades}
            exp_annotations:
              summary: x/spot/A/trades is stale, absent or ahead of the clock
      - alertname: StreambookFeedDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t, exchange: x, market_type: spot, symbol: A, datatype: trades}
            exp_annotations:
              summary: x/spot/A/trades is stale, absent or ahead of the clock

  - name: a short outage pages nobody, and a short recovery does not end an alert
    interval: 1m
    input_series:
      - series: streambook_feed_unhealthy{job="streambook", instance="a", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="stale", silenced="false"}
        values: 1 1 stale _ 1 1 1 stale _ 1 stale
    alert_rule_test:
      - {alertname: StreambookFeedDown, eval_time: 2m, exp_alerts: []}
      - {alertname: StreambookFeedDown, eval_time: 5m, exp_alerts: []}
      - alertname: StreambookFeedDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t, exchange: x, market_type: spot, symbol: A, datatype: trades}
            exp_annotations:
              summary: x/spot/A/trades is stale, absent or ahead of the clock
      - alertname: StreambookFeedDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t, exchange: x, market_type: spot, symbol: A, datatype: trades}
            exp_annotations:
              summary: x/spot/A/trades is stale, absent or ahead of the clock
      - {alertname: StreambookFeedDown, eval_time: 16m, exp_alerts: []}

  - name: a silenced feed pages only once its silence has ended
    interval: 1m
    input_series:
      - series: streambook_feed_unhealthy{job="streambook", instance="a", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="stale", silenced="true"}
        values: 1x9 stale
      - series: streambook_feed_unhealthy{job="streambook", instance="a", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="stale", silenced="false"}
        values: _x10 1x5
    alert_rule_test:
      - {alertname: StreambookFeedDown, eval_time: 9m, exp_alerts: []}
      - alertname: StreambookFeedDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t, exchange: x, market_type: spot, symbol: A, datatype: trades}
            exp_annotations:
              summary: x/spot/A/trades is stale, absent or ahead of the clock

  - name: a dead observer is one alert, and none for its feeds or for a silenced observer
    interval: 1m
    input_series:
      - series: streambook_feed_unhealthy{job="streambook", instance="a", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="unobserved", silenced="false"}
        values: 1x9
      - series: streambook_feed_unhealthy{job="streambook", instance="a", tenant="t", exchange="x", market_type="spot", symbol="B", datatype="trades", reason="unobserved", silenced="false"}
        values: 1x9
      - series: streambook_unhealthy_feeds_omitted{job="streambook", instance="a", tenant="t", urgent="false"}
        values: 5000x9
      - series: streambook_unhealthy_feeds_omitted{job="streambook", instance="a", tenant="t", urgent="true"}
        values: 0x9
      - series: streambook_observer_unobserved_feeds{job="streambook", instance="a", tenant="t", observer="dead", silenced="false"}
        values: 6000x9
      - series: streambook_observer_unobserved_feeds{job="streambook", instance="b", tenant="t", observer="dead", silenced="false"}
        values: 6000x9
      - series: streambook_observer_unobserved_feeds{job="streambook", instance="a", tenant="t", observer="paused", silenced="false"}
        values: 0x9
      - series: streambook_observer_unobserved_feeds{job="streambook", instance="a", tenant="t", observer="paused", silenced="true"}
        values: 7x9
    alert_rule_test:
      - {alertname: StreambookObserverLost, eval_time: 1m, exp_alerts: []}
      - alertname: StreambookObserverLost
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t, observer: dead}
            exp_annotations:
              summary: dead has stopped observing 6000 of its feeds
      - {alertname: StreambookFeedDown, eval_time: 9m, exp_alerts: []}
      - {alertname: StreambookMoreFeedsDown, eval_time: 9m, exp_alerts: []}

  - name: dead feeds beyond the cap are one alert
    interval: 1m
    input_series:
      - series: streambook_unhealthy_feeds_omitted{job="streambook", instance="a", tenant="t", urgent="true"}
        values: 40x9
      - series: streambook_unhealthy_feeds_omitted{job="streambook", instance="b", tenant="t", urgent="true"}
        values: 40x9
    alert_rule_test:
      - {alertname: StreambookMoreFeedsDown, eval_time: 1m, exp_alerts: []}
      - alertname: StreambookMoreFeedsDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t}
            exp_annotations:
              summary: More feeds of t are down than a scrape can name

  - name: a member that is cut off raises one alert, and none from its frozen catalog
    interval: 1m
    input_series:
      - series: streambook_cluster_has_leader{job="streambook", instance="a"}
        values: 1 0 1x18
      - series: streambook_cluster_has_leader{job="streambook", instance="b"}
        values: 0x20
      - series: streambook_head_index{job="streambook", instance="a"}
        values: 100+10x20
      - series: streambook_head_index{job="streambook", instance="b"}
        values: 100x20
      - series: streambook_feed_unhealthy{job="streambook", instance="b", tenant="t", exchange="x", market_type="spot", symbol="A", datatype="trades", reason="stale", silenced="false"}
        values: 1x20
      - series: streambook_unhealthy_feeds_omitted{job="streambook", instance="b", tenant="t", urgent="true"}
        values: 1x20
      - series: streambook_observer_unobserved_feeds{job="streambook", instance="b", tenant="t", observer="o", silenced="false"}
        values: 9x20
      - series: streambook_consumer_state{job="streambook", instance="b", tenant="t", consumer="c", state="owner_stale"}
        values: 1x20
      - series: streambook_consumer_state{job="streambook", instance="b", tenant="t", consumer="d", state="unowned"}
        values: 1x20
      - series: streambook_consumer_lag_seconds{job="streambook", instance="b", tenant="t", consumer="d"}
        values: 9000x20
    alert_rule_test:
      - {alertname: StreambookMemberWithoutLeader, eval_time: 0m, exp_alerts: []}
      - alertname: StreambookMemberWithoutLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, instance: b}
            exp_annotations:
              summary: The member b knows of no leader
      - {alertname: StreambookFeedDown, eval_time: 20m, exp_alerts: []}
      - {alertname: StreambookMoreFeedsDown, eval_time: 20m, exp_alerts: []}
      - {alertname: StreambookObserverLost, eval_time: 20m, exp_alerts: []}
      - {alertname: StreambookConsumerFailing, eval_time: 20m, exp_alerts: []}
      - {alertname: StreambookConsumerBehind, eval_time: 20m, exp_alerts: []}
      - {alertname: StreambookMemberBehind, eval_time: 20m, exp_alerts: []}

  - name: a consumer is either failing or behind
    interval: 1m
    input_series:
      - series: streambook_consumer_state{job="streambook", instance="a", tenant="t", consumer="pager", state="retrying"}
        values: 1x2 stale
      - series: streambook_consumer_state{job="streambook", instance="a", tenant="t", consumer="pager", state="stopped"}
        values: _x3 1x9
      - series: streambook_consumer_state{job="streambook", instance="b", tenant="t", consumer="pager", state="stopped"}
        values: _x3 1x9
      - series: streambook_consumer_lag_seconds{job="streambook", instance="a", tenant="t", consumer="pager"}
        values: 1000x12
      - series: streambook_consumer_state{job="streambook", instance="a", tenant="t", consumer="crashed", state="owner_stale"}
        values: 1x12
      - series: streambook_consumer_state{job="streambook", instance="a", tenant="t", consumer="restored", state="held"}
        values: 1x12
      - series: streambook_consumer_state{job="streambook", instance="a", tenant="t", consumer="hung", state="running"}
        values: 1x12
      - series: streambook_consumer_lag_seconds{job="streambook", instance="a", tenant="t", consumer="hung"}
        values: 1000x12
      - series: streambook_consumer_state{job="streambook", instance="a", tenant="t", consumer="busy", state="running"}
        values: 1x12
      - series: streambook_consumer_lag_seconds{job="streambook", instance="a", tenant="t", consumer="busy"}
        values: 900x12
    alert_rule_test:
      - {alertname: StreambookConsumerFailing, eval_time: 4m, exp_alerts: []}
      - alertname: StreambookConsumerFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, tenant: t, consumer: pager}
            exp_annotations:
              summary: The consumer pager is retrying, stopped or held, or its owner has died
          - exp_labels: {severity: critical, job: streambook, tenant: t, consumer: crashed}
            exp_annotations:
              summary: The consumer crashed is retrying, stopped or held, or its owner has died
          - exp_labels: {severity: critical, job: streambook, tenant: t, consumer: restored}
            exp_annotations:
              summary: The consumer restored is retrying, stopped or held, or its owner has died
      - {alertname: StreambookConsumerBehind, eval_time: 4m, exp_alerts: []}
      - alertname: StreambookConsumerBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: streambook, tenant: t, consumer: hung}
            exp_annotations:
              summary: The consumer hung is over 15 minutes behind

  - name: a single server cannot offload
    interval: 1m
    input_series:
      - series: streambook_offload_failing{job="streambook", instance="a"}
        values: 0x4 1x40
      - series: streambook_offload_lag_seconds{job="streambook", instance="a"}
        values: 0x4 0+60x40
    alert_rule_test:
      - {alertname: StreambookOffloadFailing, eval_time: 14m, exp_alerts: []}
      - alertname: StreambookOffloadFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: streambook}
            exp_annotations:
              summary: streambook cannot write to its bucket
      - {alertname: StreambookOffloadBehind, eval_time: 40m, exp_alerts: []}
      - alertname: StreambookOffloadBehind
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook}
            exp_annotations:
              summary: The bucket of streambook is over 30 minutes behind its log

  - name: only the leader of a cluster is judged on offloading
    interval: 1m
    input_series:
      - series: streambook_cluster_is_leader{job="streambook", instance="a"}
        values: 1x20
      - series: streambook_offload_failing{job="streambook", instance="a"}
        values: 0x20
      - series: streambook_offload_lag_seconds{job="streambook", instance="a"}
        values: 1x20
      - series: streambook_cluster_is_leader{job="streambook", instance="b"}
        values: 0x20
      - series: streambook_offload_failing{job="streambook", instance="b"}
        values: 1x20
      - series: streambook_offload_lag_seconds{job="streambook", instance="b"}
        values: 9000x20
    alert_rule_test:
      - {alertname: StreambookOffloadFailing, eval_time: 20m, exp_alerts: []}
      - {alertname: StreambookOffloadBehind, eval_time: 20m, exp_alerts: []}

  - name: a server refuses to sign
    interval: 1m
    input_series:
      - series: streambook_signing_failing{job="streambook", instance="a"}
        values: 0x4 1x10
    alert_rule_test:
      - {alertname: StreambookSigningFailing, eval_time: 9m, exp_alerts: []}
      - alertname: StreambookSigningFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook}
            exp_annotations:
              summary: streambook cannot sign its head, and its log may have been put back

  - name: one member is restarted without its signing key
    interval: 1m
    input_series:
      - series: streambook_signing_lag_seconds{job="streambook", instance="a"}
        values: 0+60x40
      - series: streambook_signing_lag_seconds{job="streambook", instance="b"}
        values: 8x40
    alert_rule_test:
      - {alertname: StreambookSigningBehind, eval_time: 35m, exp_alerts: []}
      - alertname: StreambookSigningBehind
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, instance: a}
            exp_annotations:
              summary: a has left an entry unsigned for over 30 minutes

  - name: writes stop on one server, and the clock of another is behind
    interval: 1m
    input_series:
      - series: streambook_writes_stopped{job="streambook", instance="a"}
        values: 1x9
      - series: streambook_writes_stopped{job="streambook", instance="b"}
        values: 0x9
      - series: streambook_clock_skew_seconds{job="streambook", instance="a"}
        values: 0.2x9
      - series: streambook_clock_skew_seconds{job="streambook", instance="b"}
        values: 90x9
    alert_rule_test:
      - {alertname: StreambookWritesStopped, eval_time: 0m, exp_alerts: []}
      - alertname: StreambookWritesStopped
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, instance: a}
            exp_annotations:
              summary: A fault has stopped writes on a
      - {alertname: StreambookClockSkew, eval_time: 4m, exp_alerts: []}
      - alertname: StreambookClockSkew
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, job: streambook, instance: b}
            exp_annotations:
              summary: The log is over 30 seconds ahead of the clock of b

  - name: a bucket that is away is one alert, whichever member leads
    interval: 1m
    input_series:
      - series: streambook_data_outage{job="streambook", instance="a"}
        values: 0 1 0 0
      - series: streambook_data_outage{job="streambook", instance="b"}
        values: 0 0 1 1
    alert_rule_test:
      - {alertname: StreambookDataOutage, eval_time: 1m, exp_alerts: []}
      - alertname: StreambookDataOutage
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook}
            exp_annotations:
              summary: streambook cannot reach its partition logs

  - name: a server that stays away is an alert, and one that restarts is not
    interval: 1m
    input_series:
      - series: up{job="streambook", instance="a"}
        values: 1 0 1x7
      - series: up{job="streambook", instance="b"}
        values: 0x9
      - series: up{job="other", instance="c"}
        values: 0x9
    alert_rule_test:
      - {alertname: StreambookServerDown, eval_time: 1m, exp_alerts: []}
      - alertname: StreambookServerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: streambook, instance: b}
            exp_annotations:
              summary: b cannot be scraped
      - {alertname: StreambookNotScraped, eval_time: 9m, exp_alerts: []}

  - name: no job has the expected name
    interval: 1m
    input_series:
      - series: up{job="catalog", instance="a"}
        values: 1x9
    alert_rule_test:
      - {alertname: StreambookNotScraped, eval_time: 4m, exp_alerts: []}
      - alertname: StreambookNotScraped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No job whose name starts with "streambook" has a target

  - name: a member that stands still is behind, and one that is scraped a little earlier is not
    interval: 1m
    input_series:
      - series: streambook_cluster_has_leader{job="streambook", instance="a"}
        values: 1x12
      - series: streambook_cluster_has_leader{job="streambook", instance="b"}
        values: 1x12
      - series: streambook_cluster_has_leader{job="streambook", instance="c"}
        values: 1x12
      - series: streambook_head_index{job="streambook", instance="a"}
        values: 100+10x12
      - series: streambook_head_index{job="streambook", instance="b"}
        values: 95+10x12
      - series: streambook_head_index{job="streambook", instance="c"}
        values: 100x12
    alert_rule_test:
      - {alertname: StreambookMemberBehind, eval_time: 7m, exp_alerts: []}
      - alertname: StreambookMemberBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: streambook, instance: c}
            exp_annotations:
              summary: The member c is over 2 minutes behind the others

  - name: a member that the leader misses is named, but not one that restarts or that only a follower misses
    interval: 1m
    input_series:
      - series: streambook_cluster_is_leader{job="streambook", instance="a"}
        values: 1x6
      - series: streambook_cluster_is_leader{job="streambook", instance="c"}
        values: 0x6
      - series: streambook_cluster_member_up{job="streambook", instance="a", member="1"}
        values: 1x6
      - series: streambook_cluster_member_up{job="streambook", instance="a", member="2"}
        values: 1 0 1x4
      - series: streambook_cluster_member_up{job="streambook", instance="a", member="3"}
        values: 1 1 0x4
      - series: streambook_cluster_member_up{job="streambook", instance="c", member="1"}
        values: 1 1 0x4
    alert_rule_test:
      - {alertname: StreambookMemberMissing, eval_time: 3m, exp_alerts: []}
      - alertname: StreambookMemberMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: streambook, member: "3"}
            exp_annotations:
              summary: The leader of streambook cannot reach member 3
