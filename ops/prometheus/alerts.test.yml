# promtool test rules ops/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # The relay's workers go away at 5m. The accounting keeps one worker with partitions and one without.
  - interval: 1m
    input_series:
      - {series: 'turnstream_worker_group{group="app"}', values: 1+0x10}
      - {series: 'turnstream_worker_group{group="app.relay"}', values: 1+0x10}
      - {series: 'turnstream_assigned_partitions{group="app",instance="a"}', values: 8+0x10}
      - {series: 'turnstream_assigned_partitions{group="app",instance="b"}', values: 0+0x10}
      - {series: 'turnstream_assigned_partitions{group="app.relay",instance="a"}', values: 8 0 8 8 8 stale}
    alert_rule_test:
      - {alertname: TurnstreamNoWorker, eval_time: 1m, exp_alerts: []}
      - alertname: TurnstreamNoWorker
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, group: app.relay}
            exp_annotations:
              summary: No worker holds a partition of group app.relay.
              runbook: docs/reference/runbook.md#turnstreamnoworker

  # Partition 0 is stuck, 1 is behind but moving, 2 is idle, and a reader's group may rest.
  - interval: 1m
    input_series:
      - {series: 'turnstream_worker_group{group="app"}', values: 1+0x10}
      - {series: 'turnstream_consumer_lag_records{group="app",topic="in",partition="0"}', values: 5+5x10}
      - {series: 'turnstream_consumer_offset{group="app",topic="in",partition="0"}', values: 7+0x10}
      - {series: 'turnstream_consumer_lag_records{group="app",topic="in",partition="1"}', values: 5+5x10}
      - {series: 'turnstream_consumer_offset{group="app",topic="in",partition="1"}', values: 7+1x10}
      - {series: 'turnstream_consumer_lag_records{group="app",topic="in",partition="2"}', values: 0+0x10}
      - {series: 'turnstream_consumer_offset{group="app",topic="in",partition="2"}', values: 7+0x10}
      - {series: 'turnstream_consumer_lag_records{group="bill",topic="out",partition="0"}', values: 5+5x10}
      - {series: 'turnstream_consumer_offset{group="bill",topic="out",partition="0"}', values: 7+0x10}
    alert_rule_test:
      - {alertname: TurnstreamStalled, eval_time: 4m, exp_alerts: []}
      - alertname: TurnstreamStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, group: app, topic: in, partition: "0"}
            exp_annotations:
              summary: Group app has work on partition 0 and does none.
              runbook: docs/reference/runbook.md#turnstreamstalled

  # Two sources of one partition's lag are not added up.
  - interval: 1m
    input_series:
      - {series: 'turnstream_consumer_lag_seconds{group="app",topic="in",job="lag"}', values: 200+0x15}
      - {series: 'turnstream_consumer_lag_seconds{group="app",topic="in",job="worker"}', values: 200+0x15}
      - {series: 'turnstream_consumer_lag_seconds{group="bill",topic="out",job="lag"}', values: 0+60x15}
    alert_rule_test:
      - {alertname: TurnstreamLagHigh, eval_time: 10m, exp_alerts: []}
      - alertname: TurnstreamLagHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, group: bill, topic: out}
            exp_annotations:
              summary: Group bill is 12m 0s behind on out.
              runbook: docs/reference/runbook.md#turnstreamlaghigh

  # Partition 0 is held back. Partition 1 has a busy transactional producer.
  - interval: 1m
    input_series:
      - {series: 'turnstream_consumer_uncommitted_records{topic="in",partition="0"}', values: 3+2x10}
      - {series: 'turnstream_consumer_offset{topic="in",partition="0"}', values: 7+0x10}
      - {series: 'turnstream_consumer_uncommitted_records{topic="in",partition="1"}', values: 3+0x10}
      - {series: 'turnstream_consumer_offset{topic="in",partition="1"}', values: 7+50x10}
    alert_rule_test:
      - alertname: TurnstreamOpenTransaction
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, topic: in, partition: "0"}
            exp_annotations:
              summary: An open transaction holds back in, partition 0.
              runbook: docs/reference/runbook.md#turnstreamopentransaction

  # The exporter measures until 5m and is gone at 13m. A worker that goes on measuring does not hide that.
  - interval: 1m
    input_series:
      - {series: 'turnstream_worker_group{job="lag",group="app"}', values: 1+0x12 stale}
      - {series: 'turnstream_lag_measured_timestamp_seconds{job="lag"}', values: 0+60x5 300+0x6 stale}
      - {series: 'turnstream_lag_measured_timestamp_seconds{job="worker"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: TurnstreamLagUnknown, eval_time: 8m, exp_alerts: []}
      - alertname: TurnstreamLagUnknown
        eval_time: 11m
        exp_alerts: &unknown
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The lag exporter is down, or cannot measure.
              runbook: docs/reference/runbook.md#turnstreamlagunknown
      - {alertname: TurnstreamLagUnknown, eval_time: 20m, exp_alerts: *unknown}

  - interval: 1m
    input_series:
      - {series: 'turnstream_rejects_total{job="w",reason="invalid"}', values: 0+0x4 2+0x30}
      - {series: 'turnstream_rejects_total{job="w",reason="late"}', values: 0+0x35}
    alert_rule_test:
      - alertname: TurnstreamRejects
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: w, reason: invalid}
            exp_annotations:
              summary: Records were rejected as invalid.
              runbook: docs/reference/runbook.md#turnstreamrejects
      - {alertname: TurnstreamRejects, eval_time: 25m, exp_alerts: []}

  # 10% unknown, 1% unknown, and too few turns to tell. Turns without a call count neither way.
  - interval: 1m
    input_series:
      - {series: 'turnstream_summaries_total{job="bad",accounting="unknown"}', values: 0+1x60}
      - {series: 'turnstream_summaries_total{job="bad",accounting="per_call_sum"}', values: 0+9x60}
      - {series: 'turnstream_summaries_total{job="good",accounting="unknown"}', values: 0+1x60}
      - {series: 'turnstream_summaries_total{job="good",accounting="per_call_sum"}', values: 0+99x60}
      - {series: 'turnstream_summaries_total{job="bad",accounting="empty"}', values: 0+50x60}
      - {series: 'turnstream_summaries_total{job="good",accounting="empty"}', values: 0+50x60}
      - {series: 'turnstream_summaries_total{job="quiet",accounting="unknown"}', values: 0+0.25x60}
    alert_rule_test:
      - alertname: TurnstreamUnknownShare
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: 10% of turns close without known totals.
              runbook: docs/reference/runbook.md#turnstreamunknownshare

  # 20% without a provider or a price; unknown usage, which has its own alert; and too few turns to tell.
  - interval: 1m
    input_series:
      - {series: 'turnstream_turn_costs_total{job="bad",unknown_reason="no_price"}', values: 0+1x60}
      - {series: 'turnstream_turn_costs_total{job="bad",unknown_reason="no_provider"}', values: 0+1x60}
      - {series: 'turnstream_turn_costs_total{job="bad"}', values: 0+8x60}
      - {series: 'turnstream_turn_costs_total{job="good",unknown_reason="no_price"}', values: 0+1x60}
      - {series: 'turnstream_turn_costs_total{job="good",unknown_reason="usage_unknown"}', values: 0+99x60}
      - {series: 'turnstream_turn_costs_total{job="quiet",unknown_reason="no_price"}', values: 0+0.25x60}
    alert_rule_test:
      - alertname: TurnstreamUnpricedShare
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: bad}
            exp_annotations:
              summary: 20% of turns have a call with no provider or no price.
              runbook: docs/reference/runbook.md#turnstreamunpricedshare

  # One count is there at the first scrape, and one rises later.
  - interval: 1m
    input_series:
      - {series: 'turnstream_mirror_drops_total{job="w",reason="expired"}', values: 40+0x60}
      - {series: 'turnstream_mirror_drops_total{job="w",reason="refused"}', values: 0+0x29 1+0x30}
    alert_rule_test:
      - alertname: TurnstreamMirrorDrops
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: w, reason: expired}
            exp_annotations:
              summary: Tool calls will never reach Temporal (expired).
              runbook: docs/reference/runbook.md#turnstreammirrordrops
      - alertname: TurnstreamMirrorDrops
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, job: w, reason: refused}
            exp_annotations:
              summary: Tool calls will never reach Temporal (refused).
              runbook: docs/reference/runbook.md#turnstreammirrordrops
      - {alertname: TurnstreamMirrorDrops, eval_time: 55m, exp_alerts: []}

  # A loss before the first scrape, and another at 100m.
  - interval: 1m
    input_series:
      - {series: 'turnstream_input_lost_records_total{topic="in"}', values: 40+0x99 45+0x20}
    alert_rule_test:
      - alertname: TurnstreamInputLost
        eval_time: 2m
        exp_alerts: &lost
          - exp_labels: {severity: critical, topic: in}
            exp_annotations:
              summary: Records left in before they were read.
              runbook: docs/reference/runbook.md#turnstreaminputlost
      - {alertname: TurnstreamInputLost, eval_time: 70m, exp_alerts: []}
      - {alertname: TurnstreamInputLost, eval_time: 105m, exp_alerts: *lost}

  # Workers come back at 70m under their old names, and count before their first scrape.
  - interval: 1m
    input_series:
      - {series: 'turnstream_rejects_total{job="w",reason="late"}', values: 0+0x39 _x30 3+0x70}
      - {series: 'turnstream_mirror_drops_total{job="w",reason="expired"}', values: 0+0x39 _x30 40+0x70}
      - {series: 'turnstream_input_lost_records_total{topic="in"}', values: 5+0x4 _x65 40+0x70}
    alert_rule_test:
      - alertname: TurnstreamRejects
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, job: w, reason: late}
            exp_annotations:
              summary: Records were rejected as late.
              runbook: docs/reference/runbook.md#turnstreamrejects
      - alertname: TurnstreamMirrorDrops
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, job: w, reason: expired}
            exp_annotations:
              summary: Tool calls will never reach Temporal (expired).
              runbook: docs/reference/runbook.md#turnstreammirrordrops
      - {alertname: TurnstreamInputLost, eval_time: 72m, exp_alerts: *lost}
      - {alertname: TurnstreamRejects, eval_time: 90m, exp_alerts: []}
      - {alertname: TurnstreamMirrorDrops, eval_time: 90m, exp_alerts: []}
      - {alertname: TurnstreamInputLost, eval_time: 135m, exp_alerts: []}

  # One agent's queue overflows at 10m, one loses turns before its first scrape, and one loses nothing.
  - interval: 1m
    input_series:
      - {series: 'turnstream_emitter_lost_turns_total{job="a"}', values: 0+0x9 7+0x130}
      - {series: 'turnstream_emitter_lost_turns_total{job="b"}', values: _x10 3+0x130}
      - {series: 'turnstream_emitter_lost_turns_total{job="c"}', values: 0+0x140}
      - {series: 'turnstream_emitter_drops_total{job="a",reason="queue_full"}', values: 0+0x9 30+0x130}
      - {series: 'turnstream_emitter_drops_total{job="c",reason="queue_full"}', values: 0+0x140}
    alert_rule_test:
      - {alertname: TurnstreamTurnsLost, eval_time: 5m, exp_alerts: []}
      - alertname: TurnstreamTurnsLost
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: Agents of job a ended turns that never reached Kafka.
              runbook: docs/reference/runbook.md#turnstreamturnslost
          - exp_labels: {severity: critical, job: b}
            exp_annotations:
              summary: Agents of job b ended turns that never reached Kafka.
              runbook: docs/reference/runbook.md#turnstreamturnslost
      - alertname: TurnstreamEmitterDrops
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, reason: queue_full}
            exp_annotations:
              summary: Agents of job a drop records (queue_full).
              runbook: docs/reference/runbook.md#turnstreamemitterdrops
      - {alertname: TurnstreamEmitterDrops, eval_time: 30m, exp_alerts: []}
      - {alertname: TurnstreamTurnsLost, eval_time: 75m, exp_alerts: []}

  # Half the turns have no count. That is expected of traces, but a turn that lost a call is not.
  - interval: 1m
    input_series:
      - series: 'turnstream_summaries_total{job="traces",accounting="unknown",unknown_reason="no_observation_count"}'
        values: 0+4x60
      - series: 'turnstream_summaries_total{job="lossy",accounting="unknown",unknown_reason="missing_observations"}'
        values: 0+4x60
      - series: 'turnstream_summaries_total{job="events",accounting="unknown",unknown_reason="no_observation_count"}'
        values: 0+4x60
      - {series: 'turnstream_summaries_total{job="traces",accounting="per_call_sum"}', values: 0+4x60}
      - {series: 'turnstream_summaries_total{job="lossy",accounting="per_call_sum"}', values: 0+4x60}
      - {series: 'turnstream_summaries_total{job="events",accounting="per_call_sum"}', values: 0+4x60}
      - {series: 'turnstream_traces_total{job="traces",result="reported"}', values: 0+4x60}
      - {series: 'turnstream_traces_total{job="lossy",result="reported"}', values: 0+4x60}
      - {series: 'turnstream_traces_total{job="events",result="reported"}', values: 0x60}
    alert_rule_test:
      - alertname: TurnstreamUnknownShare
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: lossy}
            exp_annotations: &half
              summary: 50% of turns close without known totals.
              runbook: docs/reference/runbook.md#turnstreamunknownshare
          - exp_labels: {severity: warning, job: events}
            exp_annotations: *half

  # An outage that lasts, one 503 that was retried, an export that is too large, and a bad event.
  - interval: 1m
    input_series:
      - {series: 'turnstream_gateway_requests_total{job="down",route="traces",status="503"}', values: 0+5x20}
      - {series: 'turnstream_gateway_requests_total{job="up",route="traces",status="503"}', values: 0x5 1x15}
      - {series: 'turnstream_gateway_requests_total{job="up",route="traces",status="200"}', values: 0+9x20}
      - {series: 'turnstream_gateway_requests_total{job="big",route="traces",status="413"}', values: 0x5 1x15}
      - {series: 'turnstream_gateway_rejected_total{job="bad",route="events"}', values: 0x5 1x15}
    alert_rule_test:
      - alertname: TurnstreamGatewayUnavailable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: down}
            exp_annotations:
              summary: The gateway turns requests away, and exporters soon drop what they cannot send.
              runbook: docs/reference/runbook.md#turnstreamgatewayunavailable
      - alertname: TurnstreamGatewayRefusals
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: big, route: traces}
            exp_annotations:
              summary: The gateway refused traces that will not be sent again.
              runbook: docs/reference/runbook.md#turnstreamgatewayrefusals
          - exp_labels: {severity: warning, job: bad, route: events}
            exp_annotations:
              summary: The gateway refused events that will not be sent again.
              runbook: docs/reference/runbook.md#turnstreamgatewayrefusals

  # One rebalance is nothing, while commits that keep failing are. A topic is deleted at 3m.
  - interval: 1m
    input_series:
      - {series: 'turnstream_aborts_total{job="worker",cause="rebalance"}', values: 0 1+0x20}
      - {series: 'turnstream_aborts_total{job="worker",cause="kafka"}', values: 0+2x21}
      - {series: 'turnstream_topics_deleted_total{topic="out"}', values: 0 0 0 1+0x5}
    alert_rule_test:
      - {alertname: TurnstreamAborts, eval_time: 10m, exp_alerts: []}
      - alertname: TurnstreamAborts
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: worker, cause: kafka}
            exp_annotations:
              summary: Workers keep dropping their uncommitted work (kafka).
              runbook: docs/reference/runbook.md#turnstreamaborts
      - {alertname: TurnstreamTopicDeleted, eval_time: 2m, exp_alerts: []}
      - alertname: TurnstreamTopicDeleted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, topic: out}
            exp_annotations:
              summary: Topic out was deleted, with its records.
              runbook: docs/reference/runbook.md#turnstreamtopicdeleted
  # A budget fills, is passed, and starts its next period.
  - interval: 1m
    input_series:
      - {series: 'turnstream_budget_used_ratio{budget="b"}', values: 0.5x4 0.9x4 1.2x4 0x4}
      - {series: 'turnstream_budget_values{budget="b",state="over"}', values: 0x9 2x4 0x4}
      - {series: 'turnstream_budget_values{budget="b",state="unknown"}', values: 3x19}
    alert_rule_test:
      - {alertname: TurnstreamBudgetNear, eval_time: 3m, exp_alerts: []}
      - alertname: TurnstreamBudgetNear
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, budget: b}
            exp_annotations:
              summary: At least 90% of the budget "b" is spent.
              runbook: docs/reference/runbook.md#turnstreambudgetnear
      - {alertname: TurnstreamBudgetOver, eval_time: 7m, exp_alerts: []}
      - {alertname: TurnstreamBudgetNear, eval_time: 12m, exp_alerts: []}
      - alertname: TurnstreamBudgetOver
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, budget: b}
            exp_annotations:
              summary: 'Over the budget "b": 2 of its label values.'
              runbook: docs/reference/runbook.md#turnstreambudgetover
      - {alertname: TurnstreamBudgetOver, eval_time: 17m, exp_alerts: []}

  # The store stands still from 10m to 30m, and the budgets file is broken from 40m on.
  - interval: 1m
    input_series:
      - {series: turnstream_serve_complete_timestamp_seconds, values: 0+60x10 600x18 1800+60x30}
      - {series: turnstream_budgets_checked, values: 1x39 0x20}
    alert_rule_test:
      - {alertname: TurnstreamAnswersOld, eval_time: 20m, exp_alerts: []}
      - alertname: TurnstreamAnswersOld
        eval_time: 28m
        exp_alerts: &old
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The page and the budgets are not up to date.
              runbook: docs/reference/runbook.md#turnstreamanswersold
      - {alertname: TurnstreamAnswersOld, eval_time: 35m, exp_alerts: []}
      - {alertname: TurnstreamAnswersOld, eval_time: 55m, exp_alerts: *old}

  - interval: 1m
    input_series:
      - {series: 'turnstream_blocked_partitions{job="w"}', values: 0x4 1x10}
    alert_rule_test:
      - {alertname: TurnstreamPartitionBlocked, eval_time: 2m, exp_alerts: []}
      - alertname: TurnstreamPartitionBlocked
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: w}
            exp_annotations:
              summary: A batch too large to unpack holds up a partition.
              runbook: docs/reference/runbook.md#turnstreampartitionblocked

  - interval: 1m
    input_series:
      - {series: 'turnstream_webhook_waiting_alerts', values: 0x4 1x30}
      - {series: 'turnstream_webhook_posts_total{result="failed"}', values: 0x4 1+1x30}
    alert_rule_test:
      - {alertname: TurnstreamWebhookFailing, eval_time: 10m, exp_alerts: []}
      - alertname: TurnstreamWebhookFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Budget alerts are not reaching the webhook.
              runbook: docs/reference/runbook.md#turnstreamwebhookfailing

  - interval: 1m
    input_series:
      - {series: 'turnstream_alerts_failing', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: TurnstreamAlertsFailing, eval_time: 8m, exp_alerts: []}
      - alertname: TurnstreamAlertsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Budget alerts are not being written.
              runbook: docs/reference/runbook.md#turnstreamalertsfailing

  - interval: 1m
    input_series:
      - {series: 'turnstream_archive_current_timestamp_seconds{job="a"}', values: 0+60x10 600x60}
      - {series: 'turnstream_archive_current_timestamp_seconds{job="b"}', values: 0+60x20 stale}
    alert_rule_test:
      - {alertname: TurnstreamArchiveBehind, eval_time: 30m, exp_alerts: []}
      - alertname: TurnstreamArchiveBehind
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: The archive is behind, or its process is gone.
              runbook: docs/reference/runbook.md#turnstreamarchivebehind
          - exp_labels: {severity: warning, job: b}
            exp_annotations:
              summary: The archive is behind, or its process is gone.
              runbook: docs/reference/runbook.md#turnstreamarchivebehind

  - interval: 1m
    input_series:
      - {series: 'turnstream_archive_gaps{job="a"}', values: 0x4 1x10}
    alert_rule_test:
      - {alertname: TurnstreamArchiveGap, eval_time: 2m, exp_alerts: []}
      - alertname: TurnstreamArchiveGap
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: Records were lost before they were archived.
              runbook: docs/reference/runbook.md#turnstreamarchivegap
