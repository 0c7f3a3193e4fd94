route:
  receiver: default
  group_by: [alertname, job, pool]
  group_wait: 5s
  group_interval: 1m
  repeat_interval: 4h

receivers:
  # Sends nothing: alerts show in Alertmanager's own page. Add webhook_configs or the like here.
  - name: default

# Each alert mutes the milder ones that only repeat it.
inhibit_rules:
  - source_matchers: ['alertname="GlasspoolNoLiveWorker"']
    target_matchers: ['alertname=~"GlasspoolWorkersBelowTarget|GlasspoolSlotDead|GlasspoolQueueStalled"']
    equal: [job, instance, pool]
  - source_matchers: ['alertname="GlasspoolCrashLoop"']
    target_matchers: ['alertname="GlasspoolWorkerCrashed"']
    equal: [job, instance, pool]
  - source_matchers: ['alertname="GlasspoolErrorBudgetFastBurn"']
    target_matchers: ['alertname="GlasspoolErrorBudgetSlowBurn"']
    equal: [job, pool]
