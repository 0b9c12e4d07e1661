# Alert rules for Streambook, for Prometheus 2.42 or later. docs/operate/alerting.md explains them.
#
# Scrape each store or cluster as one job, whose name starts with "streambook".
groups:
  # Every member reports the same feeds and consumers, so these rules drop `instance`. They ignore a
  # member without a leader, because its copy of the catalog is frozen.
  - name: streambook-catalog
    rules:
      # Dropping `reason` keeps it one alert when a stale feed turns absent.
      - alert: StreambookFeedDown
        expr: |
          max by (job, tenant, exchange, market_type, symbol, datatype) (
            streambook_feed_unhealthy{silenced="false", reason!="unobserved"}
            unless on (job, instance) streambook_cluster_has_leader == 0
          )
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.exchange }}/{{ $labels.market_type }}/{{ $labels.symbol }}/{{ $labels.datatype }} is stale, absent or ahead of the clock"

      - alert: StreambookMoreFeedsDown
        expr: |
          max by (job, tenant) (
            streambook_unhealthy_feeds_omitted{urgent="true"}
            unless on (job, instance) streambook_cluster_has_leader == 0
          ) > 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "More feeds of {{ $labels.tenant }} are down than a scrape can name"

      - alert: StreambookObserverLost
        expr: |
          max by (job, tenant, observer) (
            streambook_observer_unobserved_feeds{silenced="false"}
            unless on (job, instance) streambook_cluster_has_leader == 0
          ) > 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.observer }} has stopped observing {{ $value }} of its feeds"

      - alert: StreambookConsumerFailing
        expr: |
          max by (job, tenant, consumer) (
            streambook_consumer_state{state=~"retrying|stopped|owner_stale|held"}
            unless on (job, instance) streambook_cluster_has_leader == 0
          )
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The consumer {{ $labels.consumer }} is retrying, stopped or held, or its owner has died"

      # This finds a handler that hangs, and a consumer that nobody runs.
      - alert: StreambookConsumerBehind
        expr: |
          max by (job, tenant, consumer) (
            streambook_consumer_lag_seconds > 900
            and on (job, instance, tenant, consumer) streambook_consumer_state{state=~"running|unowned"}
            unless on (job, instance) streambook_cluster_has_leader == 0
          )
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The consumer {{ $labels.consumer }} is over 15 minutes behind"

  # Only the leader of a cluster uploads.
  - name: streambook-offloading
    rules:
      - alert: StreambookOffloadFailing
        expr: |
          max by (job) (
            streambook_offload_failing unless on (job, instance) streambook_cluster_is_leader == 0
          ) > 0
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} cannot write to its bucket"

      - alert: StreambookOffloadBehind
        expr: |
          max by (job) (
            streambook_offload_lag_seconds unless on (job, instance) streambook_cluster_is_leader == 0
          ) > 1800
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The bucket of {{ $labels.job }} is over 30 minutes behind its log"

  - name: streambook-servers
    rules:
      - alert: StreambookSigningFailing
        expr: max by (job) (streambook_signing_failing) > 0
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot sign its head, and its log may have been put back"

      - alert: StreambookSigningBehind
        expr: streambook_signing_lag_seconds > 1800
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has left an entry unsigned for over 30 minutes"

      - alert: StreambookWritesStopped
        expr: streambook_writes_stopped == 1
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "A fault has stopped writes on {{ $labels.instance }}"

      - alert: StreambookDataOutage
        expr: max by (job) (streambook_data_outage) == 1
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot reach its partition logs"

      - alert: StreambookClockSkew
        expr: streambook_clock_skew_seconds > 30
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The log is over 30 seconds ahead of the clock of {{ $labels.instance }}"

      - alert: StreambookServerDown
        expr: up{job=~"streambook.*"} == 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      # Without this, a misnamed job would keep StreambookServerDown from ever firing.
      - alert: StreambookNotScraped
        expr: absent(up{job=~"streambook.*"})
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: No job whose name starts with "streambook" has a target

      - alert: StreambookMemberWithoutLeader
        expr: streambook_cluster_has_leader == 0
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The member {{ $labels.instance }} knows of no leader"

      # Members are scraped at different moments, so this compares with an earlier head.
      - alert: StreambookMemberBehind
        expr: |
          (streambook_head_index and on (job, instance) streambook_cluster_has_leader == 1)
          < on (job) group_left max by (job) (streambook_head_index offset 2m)
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The member {{ $labels.instance }} is over 2 minutes behind the others"

      # Only the leader's view counts, since a member that is cut off misses all the others.
      - alert: StreambookMemberMissing
        expr: |
          min by (job, member) (
            streambook_cluster_member_up and on (job, instance) streambook_cluster_is_leader == 1
          ) == 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The leader of {{ $labels.job }} cannot reach member {{ $labels.member }}"
