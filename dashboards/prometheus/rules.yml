# Alerts for glasspool. docs/runbook.md has a section for each.
#
# Per-target alerts aggregate with `without`, so that labels such as namespace survive for routing.
# No rule matches on `le`, whose spelling differs between Prometheus 2 and 3.
groups:
  - name: glasspool-workers
    rules:
      - alert: GlasspoolWorkerCrashed
        expr: increase(glasspool_worker_crashes_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A worker crashed.
          description: >-
            Pool {{ $labels.pool }} on {{ $labels.instance }} lost about {{ printf "%.0f" $value }}
            worker(s) in 5 minutes: cause {{ $labels.cause }}, signal {{ $labels.signal }}.
          runbook: docs/runbook.md#glasspoolworkercrashed
          dashboard_url: http://127.0.0.1:3000/d/glasspool-tasks?viewPanel=13&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      # `for` outlasts the window, so one burst of crashes is not a loop.
      - alert: GlasspoolCrashLoop
        expr: sum without (cause, signal) (increase(glasspool_worker_crashes_total[5m])) >= 3
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Workers keep crashing.
          description: >-
            Pool {{ $labels.pool }} on {{ $labels.instance }} has been losing workers for 10 minutes,
            about {{ printf "%.0f" $value }} in the last 5.
          runbook: docs/runbook.md#glasspoolcrashloop
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=21&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      # `for` outlasts the default start_timeout.
      - alert: GlasspoolNoLiveWorker
        expr: |
          sum without (state) (glasspool_workers{state=~"idle|busy"}) == 0
          and glasspool_workers_target > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A pool has no worker that can run a task.
          description: >-
            Pool {{ $labels.pool }} on {{ $labels.instance }} wants workers and has had none
            ready for 2 minutes.
          runbook: docs/runbook.md#glasspoolnoliveworker
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=8&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      - alert: GlasspoolWorkersBelowTarget
        expr: |
          glasspool_workers_target
          - sum without (state) (glasspool_workers{state=~"idle|busy"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A pool has fewer workers than it wants.
          description: >-
            Pool {{ $labels.pool }} on {{ $labels.instance }} has been short of workers for
            5 minutes, now by {{ $value }}.
          runbook: docs/runbook.md#glasspoolworkersbelowtarget
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=8&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      - alert: GlasspoolSlotDead
        expr: sum without (state) (glasspool_workers{state="dead"}) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A worker slot ran out of restarts.
          description: >-
            Pool {{ $labels.pool }} on {{ $labels.instance }} has {{ $value }} slot(s) whose
            workers keep dying before they are ready.
          runbook: docs/runbook.md#glasspoolslotdead
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=8&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      # Without a limit the divisor is +Inf, and the ratio 0.
      - alert: GlasspoolMemoryNearLimit
        expr: glasspool_worker_memory_max_bytes / glasspool_worker_memory_limit_bytes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A worker is close to memory_limit.
          description: >-
            The largest worker of pool {{ $labels.pool }} on {{ $labels.instance }} uses
            {{ $value | humanizePercentage }} of the memory at which it is killed.
          runbook: docs/runbook.md#glasspoolmemorynearlimit
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=30&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

  - name: glasspool-queue
    rules:
      - alert: GlasspoolTasksRefused
        expr: increase(glasspool_rejections_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A pool is refusing tasks.
          description: >-
            Pool {{ $labels.pool }} on {{ $labels.instance }} refused about {{ printf "%.0f" $value }}
            task(s) in 5 minutes: {{ $labels.reason }}.
          runbook: docs/runbook.md#glasspooltasksrefused
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=22&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      # An average, so that one scrape of a drained queue does not reset the alert.
      - alert: GlasspoolQueueNearFull
        expr: avg_over_time(glasspool_queue_utilization_ratio[5m]) > 0.8
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A queue is nearly full.
          description: >-
            The fullest queue of pool {{ $labels.pool }} on {{ $labels.instance }} averaged
            {{ $value | humanizePercentage }} of max_queue over 5 minutes.
          runbook: docs/runbook.md#glasspoolqueuenearfull
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=11&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      - alert: GlasspoolQueueWaitHigh
        expr: histogram_quantile(0.95, rate(glasspool_queue_wait_seconds_bucket[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Tasks wait long to start.
          description: >-
            One task in 20 in pool {{ $labels.pool }} on {{ $labels.instance }} waits
            {{ $value | humanizeDuration }} or more for a worker.
          runbook: docs/runbook.md#glasspoolqueuewaithigh
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=12&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      # With no task waiting the gauge is +Inf, so the age is -Inf.
      - alert: GlasspoolQueueStalled
        expr: time() - glasspool_oldest_queued_task_submit_time_seconds > 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A task has waited over a minute to start.
          description: >-
            A task in pool {{ $labels.pool }} on {{ $labels.instance }} has been waiting for
            {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#glasspoolqueuestalled
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=16&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

  - name: glasspool-tasks
    rules:
      # Not task_failures_total: its series start at 1, so increase() misses a first timeout.
      - alert: GlasspoolTaskTimeouts
        expr: sum without (outcome) (increase(glasspool_tasks_total{outcome="timeout"}[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Tasks are timing out.
          description: >-
            About {{ printf "%.0f" $value }} task(s) in pool {{ $labels.pool }} on {{ $labels.instance }}
            ran past their limit in 5 minutes.
          runbook: docs/runbook.md#glasspooltasktimeouts
          dashboard_url: http://127.0.0.1:3000/d/glasspool-tasks?viewPanel=12&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      # An idle pool reports +Inf, so its age is -Inf.
      - alert: GlasspoolTaskStuck
        expr: time() - glasspool_oldest_task_start_time_seconds > 300
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A task has run for over 5 minutes.
          description: >-
            A task in pool {{ $labels.pool }} on {{ $labels.instance }} has been running for
            {{ $value | humanizeDuration }}. The glasspool logger has its stack.
          runbook: docs/runbook.md#glasspooltaskstuck
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=15&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

      - alert: GlasspoolTaskErrorsHigh
        expr: |
          (sum without (outcome) (increase(glasspool_tasks_total{outcome="error"}[5m])) >= 5)
          / sum without (outcome) (increase(glasspool_tasks_total[5m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Many tasks raise exceptions.
          description: >-
            {{ $value | humanizePercentage }} of the tasks in pool {{ $labels.pool }} on
            {{ $labels.instance }} raised in the last 5 minutes.
          runbook: docs/runbook.md#glasspooltaskerrorshigh
          dashboard_url: http://127.0.0.1:3000/d/glasspool-tasks?viewPanel=11&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}&var-pool={{ urlquery $labels.pool }}

  - name: glasspool-scrapes
    rules:
      # By job, because a deploy may replace every instance. The last line covers a scrape that
      # never worked, and an outage that outlasts the hour.
      - alert: GlasspoolMetricsAbsent
        expr: |
          group by (job, pool) (last_over_time(glasspool_workers_target[1h]))
          unless group by (job, pool) (glasspool_workers_target)
          or absent_over_time(glasspool_workers_target[1h])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Pool metrics are missing, so no other alert can fire.
          description: >-
            {{ if $labels.pool }}No instance of job {{ $labels.job }} reports pool
            {{ $labels.pool }} any more.{{ else }}No target reports any pool.{{ end }}
          runbook: docs/runbook.md#glasspoolmetricsabsent
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=8

      - alert: GlasspoolTargetDown
        expr: up == 0 and on (job, instance) last_over_time(glasspool_workers_target[1h])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A server that has a pool cannot be scraped.
          description: >-
            Scrapes of {{ $labels.instance }} in job {{ $labels.job }} have failed for 5 minutes.
          runbook: docs/runbook.md#glasspooltargetdown
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=8&var-job={{ urlquery $labels.job }}&var-instance={{ urlquery $labels.instance }}

  - name: glasspool-error-budget
    rules:
      # The objective: 99.9% of tasks neither crash, time out nor are refused.
      - record: glasspool:error_budget:ratio
        expr: vector(0.001)

      - record: job_pool:glasspool_bad_tasks:increase5m
        expr: sum by (job, pool) (increase(glasspool_tasks_total{outcome=~"crash|timeout|rejected"}[5m]))
      - record: job_pool:glasspool_bad_tasks:ratio5m
        expr: job_pool:glasspool_bad_tasks:increase5m / sum by (job, pool) (increase(glasspool_tasks_total[5m]))

      - record: job_pool:glasspool_bad_tasks:increase30m
        expr: sum by (job, pool) (increase(glasspool_tasks_total{outcome=~"crash|timeout|rejected"}[30m]))
      - record: job_pool:glasspool_bad_tasks:ratio30m
        expr: job_pool:glasspool_bad_tasks:increase30m / sum by (job, pool) (increase(glasspool_tasks_total[30m]))

      - record: job_pool:glasspool_bad_tasks:increase1h
        expr: sum by (job, pool) (increase(glasspool_tasks_total{outcome=~"crash|timeout|rejected"}[1h]))
      - record: job_pool:glasspool_bad_tasks:ratio1h
        expr: job_pool:glasspool_bad_tasks:increase1h / sum by (job, pool) (increase(glasspool_tasks_total[1h]))

      - record: job_pool:glasspool_bad_tasks:increase6h
        expr: sum by (job, pool) (increase(glasspool_tasks_total{outcome=~"crash|timeout|rejected"}[6h]))
      - record: job_pool:glasspool_bad_tasks:ratio6h
        expr: job_pool:glasspool_bad_tasks:increase6h / sum by (job, pool) (increase(glasspool_tasks_total[6h]))

      # The short window ends the alert soon after the fault; the count spares a quiet pool.
      - alert: GlasspoolErrorBudgetFastBurn
        expr: |
          job_pool:glasspool_bad_tasks:ratio1h > 14.4 * scalar(glasspool:error_budget:ratio)
          and job_pool:glasspool_bad_tasks:ratio5m > 14.4 * scalar(glasspool:error_budget:ratio)
          and job_pool:glasspool_bad_tasks:increase1h >= 10
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: At this rate a 30-day error budget is gone in about 2 days.
          description: >-
            {{ $value | humanizePercentage }} of the tasks in pool {{ $labels.pool }} of job
            {{ $labels.job }} crashed, timed out or were refused over 1h.
          runbook: docs/runbook.md#glasspoolerrorbudgetfastburn
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=20&var-job={{ urlquery $labels.job }}&var-pool={{ urlquery $labels.pool }}

      - alert: GlasspoolErrorBudgetSlowBurn
        expr: |
          job_pool:glasspool_bad_tasks:ratio6h > 6 * scalar(glasspool:error_budget:ratio)
          and job_pool:glasspool_bad_tasks:ratio30m > 6 * scalar(glasspool:error_budget:ratio)
          and job_pool:glasspool_bad_tasks:increase6h >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: At this rate a 30-day error budget is gone in 5 days.
          description: >-
            {{ $value | humanizePercentage }} of the tasks in pool {{ $labels.pool }} of job
            {{ $labels.job }} crashed, timed out or were refused over 6h.
          runbook: docs/runbook.md#glasspoolerrorbudgetslowburn
          dashboard_url: http://127.0.0.1:3000/d/glasspool-overview?viewPanel=20&var-job={{ urlquery $labels.job }}&var-pool={{ urlquery $labels.pool }}
