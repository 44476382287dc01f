# A worker and the lag exporter both report a partition's lag, so lag is always taken with `max`.
groups:
  - name: turnstream
    rules:
      - alert: TurnstreamNoWorker
        expr: |
          max by (group) (turnstream_worker_group)
            unless sum by (group) (turnstream_assigned_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker holds a partition of group {{ $labels.group }}.
          runbook: docs/reference/runbook.md#turnstreamnoworker

      - alert: TurnstreamStalled
        expr: |
          max by (group, topic, partition) (turnstream_consumer_lag_records) > 0
            and max by (group, topic, partition) (changes(turnstream_consumer_offset[2m])) == 0
            and on (group) turnstream_worker_group
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Group {{ $labels.group }} has work on partition {{ $labels.partition }} and does none.
          runbook: docs/reference/runbook.md#turnstreamstalled

      - alert: TurnstreamLagHigh
        expr: max by (group, topic) (turnstream_consumer_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}.
          runbook: docs/reference/runbook.md#turnstreamlaghigh

      # What a transaction holds back only ever grows. A busy producer's comes and goes.
      - alert: TurnstreamOpenTransaction
        expr: |
          max by (topic, partition) (
            turnstream_consumer_uncommitted_records > 0
              and resets(turnstream_consumer_uncommitted_records[2m]) == 0
              and changes(turnstream_consumer_offset[2m]) == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An open transaction holds back {{ $labels.topic }}, partition {{ $labels.partition }}.
          runbook: docs/reference/runbook.md#turnstreamopentransaction

      # Only the lag exporter has turnstream_worker_group.
      - alert: TurnstreamLagUnknown
        expr: |
          absent(
            time() - turnstream_lag_measured_timestamp_seconds < 120
              and on (job, instance) turnstream_worker_group
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The lag exporter is down, or cannot measure.
          runbook: docs/reference/runbook.md#turnstreamlagunknown

      # A worker counts as it starts, before its first scrape, where `increase` cannot see it. So this rule
      # and the last two also fire on a count that differs from the last one before their window.
      - alert: TurnstreamRejects
        expr: |
          sum by (job, reason) (
            increase(turnstream_rejects_total[15m]) > 0
              or turnstream_rejects_total > 0
                unless turnstream_rejects_total == last_over_time(turnstream_rejects_total[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Records were rejected as {{ $labels.reason }}.
          runbook: docs/reference/runbook.md#turnstreamrejects

      # A trace has no count unless its root states one, so those two reasons are no fault where traces arrive.
      - alert: TurnstreamUnknownShare
        expr: |
          sum by (job) (
            increase(turnstream_summaries_total{accounting="unknown"}[30m]) unless (
              increase(turnstream_summaries_total{unknown_reason=~"no_observation_count|uncertain_outcome"}[30m])
                and on (job) increase(turnstream_traces_total{result="reported"}[1h]) > 0
            )
          )
            / (sum by (job) (increase(turnstream_summaries_total{accounting!="empty"}[30m])) >= 20) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of turns close without known totals.'
          runbook: docs/reference/runbook.md#turnstreamunknownshare

      - alert: TurnstreamUnpricedShare
        expr: |
          sum by (job) (increase(turnstream_turn_costs_total{unknown_reason=~"no_provider|no_price"}[30m]))
            / (sum by (job) (increase(turnstream_turn_costs_total[30m])) >= 20) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of turns have a call with no provider or no price.'
          runbook: docs/reference/runbook.md#turnstreamunpricedshare

      - alert: TurnstreamMirrorDrops
        expr: |
          sum by (job, reason) (
            increase(turnstream_mirror_drops_total[15m]) > 0
              or turnstream_mirror_drops_total > 0
                unless turnstream_mirror_drops_total
                  == last_over_time(turnstream_mirror_drops_total[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Tool calls will never reach Temporal ({{ $labels.reason }}).
          runbook: docs/reference/runbook.md#turnstreammirrordrops

      - alert: TurnstreamInputLost
        expr: |
          sum by (topic) (
            increase(turnstream_input_lost_records_total[1h]) > 0
              or turnstream_input_lost_records_total > 0
                unless turnstream_input_lost_records_total
                  == last_over_time(turnstream_input_lost_records_total[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: Records left {{ $labels.topic }} before they were read.
          runbook: docs/reference/runbook.md#turnstreaminputlost

      - alert: TurnstreamTopicDeleted
        expr: sum by (topic) (increase(turnstream_topics_deleted_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Topic {{ $labels.topic }} was deleted, with its records.
          runbook: docs/reference/runbook.md#turnstreamtopicdeleted

      - alert: TurnstreamAborts
        expr: sum by (job, cause) (increase(turnstream_aborts_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers keep dropping their uncommitted work ({{ $labels.cause }}).
          runbook: docs/reference/runbook.md#turnstreamaborts

      - alert: TurnstreamGatewayUnavailable
        expr: sum by (job) (increase(turnstream_gateway_requests_total{status=~"429|5.."}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway turns requests away, and exporters soon drop what they cannot send.
          runbook: docs/reference/runbook.md#turnstreamgatewayunavailable

      - alert: TurnstreamGatewayRefusals
        expr: |
          sum by (job, route) (increase(turnstream_gateway_requests_total{status=~"40.|41."}[15m])) > 0
            or sum by (job, route) (increase(turnstream_gateway_rejected_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The gateway refused {{ $labels.route }} that will not be sent again.
          runbook: docs/reference/runbook.md#turnstreamgatewayrefusals

      # These two come from your agents' processes, so Prometheus must scrape those too.
      - alert: TurnstreamTurnsLost
        expr: |
          sum by (job) (
            increase(turnstream_emitter_lost_turns_total[1h]) > 0
              or turnstream_emitter_lost_turns_total > 0
                unless turnstream_emitter_lost_turns_total
                  == last_over_time(turnstream_emitter_lost_turns_total[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: Agents of job {{ $labels.job }} ended turns that never reached Kafka.
          runbook: docs/reference/runbook.md#turnstreamturnslost

      - alert: TurnstreamEmitterDrops
        expr: sum by (job, reason) (increase(turnstream_emitter_drops_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Agents of job {{ $labels.job }} drop records ({{ $labels.reason }}).
          runbook: docs/reference/runbook.md#turnstreamemitterdrops

      - alert: TurnstreamBudgetOver
        expr: max by (budget) (turnstream_budget_values{state="over"}) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Over the budget "{{ $labels.budget }}": {{ $value }} of its label values.'
          runbook: docs/reference/runbook.md#turnstreambudgetover

      - alert: TurnstreamBudgetNear
        expr: 0.8 <= max by (budget) (turnstream_budget_used_ratio) <= 1
        labels: {severity: warning}
        annotations:
          summary: At least {{ $value | humanizePercentage }} of the budget "{{ $labels.budget }}" is spent.
          runbook: docs/reference/runbook.md#turnstreambudgetnear

      - alert: TurnstreamAnswersOld
        expr: time() - turnstream_serve_complete_timestamp_seconds > 300 or turnstream_budgets_checked == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The page and the budgets are not up to date.
          runbook: docs/reference/runbook.md#turnstreamanswersold

      - alert: TurnstreamPartitionBlocked
        expr: sum by (job) (turnstream_blocked_partitions) > 0
        labels: {severity: critical}
        annotations:
          summary: A batch too large to unpack holds up a partition.
          runbook: docs/reference/runbook.md#turnstreampartitionblocked

      - alert: TurnstreamWebhookFailing
        expr: |
          turnstream_webhook_waiting_alerts > 0
            and ignoring (result) increase(turnstream_webhook_posts_total{result="failed"}[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Budget alerts are not reaching the webhook.
          runbook: docs/reference/runbook.md#turnstreamwebhookfailing

      - alert: TurnstreamAlertsFailing
        expr: turnstream_alerts_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Budget alerts are not being written.
          runbook: docs/reference/runbook.md#turnstreamalertsfailing

      - alert: TurnstreamArchiveBehind
        expr: |
          time() - max by (job) (turnstream_archive_current_timestamp_seconds) > 900
            or max by (job) (last_over_time(turnstream_archive_current_timestamp_seconds[1d]))
              unless max by (job) (turnstream_archive_current_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The archive is behind, or its process is gone.
          runbook: docs/reference/runbook.md#turnstreamarchivebehind

      - alert: TurnstreamArchiveGap
        expr: max by (job) (turnstream_archive_gaps) > 0
        labels: {severity: critical}
        annotations:
          summary: Records were lost before they were archived.
          runbook: docs/reference/runbook.md#turnstreamarchivegap
