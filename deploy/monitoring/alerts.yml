groups:
  - name: waypost
    rules:
      - alert: WaypostDown
        expr: up{job="waypost"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The node on {{ $labels.instance }} does not answer"
          description: "Its programs cannot send. See its log."

      - alert: WaypostIncident
        expr: waypost_incidents > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.machine }} reports that messages may be lost or doubled"
          description: "Read `waypost status`, act on it, then run it with --dismiss."

      - alert: WaypostNeedsAttention
        expr: waypost_problems > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.machine }} has had a problem for an hour"
          description: "`waypost status` gives the cause and the remedy."

      - alert: WaypostRestarting
        expr: changes(waypost_start_time_seconds[15m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.machine }} keeps restarting"
          description: "See its log."

      - alert: WaypostOutgoingRefused
        expr: >-
          waypost_outgoing_state{state=~"untrusted|unknown_host|queue_missing|queue_full|forbidden|disk_full|damaged"} == 1
          and ignoring (state) waypost_outgoing_messages > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Messages for {{ $labels.queue }} on {{ $labels.host }} wait: {{ $labels.state }}"
          description: "This needs a person. `waypost outgoing` gives the remedy."

      - alert: WaypostOutgoingOld
        expr: waypost_outgoing_oldest_age_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Messages have waited over an hour for {{ $labels.host }}"
          description: "They are safe on disk. `waypost outgoing` says why they wait."

      - alert: WaypostQueueNotRead
        expr: waypost_queue_oldest_age_seconds > 900 and increase(waypost_queue_settled_total[15m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Nobody has taken from {{ $labels.queue }} for 15 minutes"
          description: "Check its consumer, and `waypost queue show`."

      - alert: WaypostQueueNearQuota
        expr: waypost_queue_bytes / (waypost_queue_quota_bytes > 0) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} is over 80% of its quota"
          description: "At the quota, senders wait. Speed up its consumer, or raise the quota."

      - alert: WaypostQueueFaulted
        expr: waypost_queue_faulted == 1
        labels: { severity: critical }
        annotations:
          summary: "A failed message stops {{ $labels.queue }}"
          description: "`waypost queue show` names it. Move or delete it."

      - alert: WaypostPoisonMessages
        expr: waypost_queue_poison_messages > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has poison messages"
          description: "Peek at its ;poison subqueue, then resend or delete them."

      - alert: WaypostDeadLetters
        expr: waypost_dead_letters > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.machine }} has dead letters"
          description: "Peek at system$;deadletter, then resend or delete them."
