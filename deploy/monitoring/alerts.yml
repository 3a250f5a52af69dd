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
        expr: waypost_problems_of_kind{kind!~"no_answer|unresolved|stalled"} > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has had the problem {{ $labels.kind }} for an hour"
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

      # The node judges by each machine's expected time. On a hub, WaypostMachineOverdue names them.
      - alert: WaypostOutgoingLate
        expr: >-
          waypost_problems_of_kind{kind=~"no_answer|unresolved"} > 0
          unless on (instance) waypost_fleet_problem{kind=~"overdue|never_seen"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Messages on {{ $labels.instance }} wait for a machine that is away for longer than expected"
          description: "They are safe on disk. `waypost outgoing` says why they wait."

      - alert: WaypostOutgoingStalled
        expr: waypost_problems_of_kind{kind="stalled"} > 0
        labels: { severity: warning }
        annotations:
          summary: "Messages on {{ $labels.instance }} have a link, and get no further"
          description: "`waypost status` names the machine."

      - alert: WaypostMachineOverdue
        expr: waypost_fleet_problem{kind=~"overdue|never_seen"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} has had no link for longer than expected"
          description: "Check the machine, or give it more time with `waypost fleet expect`."

      - alert: WaypostMachineFaulty
        expr: waypost_fleet_problem{kind!~"overdue|never_seen"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} reports {{ $labels.kind }}"
          description: "`waypost status` on that machine gives the cause and the remedy."

      - alert: WaypostUnprotected
        # A node with keep_size = "none" has unprotected messages, and does not call that a problem.
        expr: >-
          waypost_unprotected_messages > 0
          and on (instance) waypost_problems_of_kind{kind="unprotected"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Messages in {{ $labels.queue }} on {{ $labels.host }} would be lost with its disk"
          description: "Their sender has given up its copies. Receive them, and raise its keep_size."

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
