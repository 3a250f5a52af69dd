rule_files: [alerts.yml]

tests:
  - name: a missing queue needs a person, and a short outage does not
    interval: 1m
    input_series:
      - { series: 'waypost_outgoing_state{host="hq",queue="typo",state="queue_missing"}', values: 1+0x20 }
      - { series: 'waypost_outgoing_messages{host="hq",queue="typo"}', values: 4+0x20 }
      - { series: 'waypost_outgoing_state{host="ship",queue="orders",state="unreachable"}', values: 1+0x20 }
      - { series: 'waypost_outgoing_messages{host="ship",queue="orders"}', values: 4+0x20 }
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="WaypostOutgoingRefused",host="hq"}', value: 1 }]

  - name: a queue without a quota is never near it
    interval: 1m
    input_series:
      - { series: 'waypost_queue_bytes{queue="free"}', values: 900+0x20 }
      - { series: 'waypost_queue_quota_bytes{queue="free"}', values: 0+0x20 }
      - { series: 'waypost_queue_bytes{queue="tight"}', values: 900+0x20 }
      - { series: 'waypost_queue_quota_bytes{queue="tight"}', values: 1000+0x20 }
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="WaypostQueueNearQuota",queue="tight"}', value: 1 }]

  - name: a long queue that is being read is left alone
    interval: 1m
    input_series:
      - { series: 'waypost_queue_oldest_age_seconds{queue="busy"}', values: 2000+0x30 }
      - { series: 'waypost_queue_settled_total{queue="busy"}', values: 0+10x30 }
      - { series: 'waypost_queue_oldest_age_seconds{queue="left"}', values: 2000+0x30 }
      - { series: 'waypost_queue_settled_total{queue="left"}', values: 7+0x30 }
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="WaypostQueueNotRead",queue="left"}', value: 1 }]

  - name: a ship within its expected time is no alarm, and a silent site is one
    interval: 1m
    input_series:
      - { series: 'waypost_outgoing_oldest_age_seconds{instance="hq",host="ship"}', values: 0+60x180 }
      - { series: 'waypost_fleet_linked{instance="hq",member="ship"}', values: 0+0x180 }
      - { series: 'waypost_fleet_problem{instance="hq",member="shop",kind="overdue"}', values: 1+0x180 }
      - { series: 'waypost_problems_of_kind{instance="hq",kind="no_answer"}', values: 1+0x180 }
      - { series: 'waypost_fleet_problem{instance="hq",member="depot",kind="disk_full"}', values: 1+0x180 }
      - { series: 'waypost_problems_of_kind{instance="kiosk",kind="no_answer"}', values: 1+0x180 }
    promql_expr_test:
      - expr: count by (alertname, instance, member) (ALERTS{alertstate="firing"})
        eval_time: 150m
        exp_samples:
          - { labels: '{alertname="WaypostMachineOverdue",instance="hq",member="shop"}', value: 1 }
          - { labels: '{alertname="WaypostMachineFaulty",instance="hq",member="depot"}', value: 1 }
          - { labels: '{alertname="WaypostOutgoingLate",instance="kiosk"}', value: 1 }

  - name: unprotected messages need a person, unless their sender keeps nothing on purpose
    interval: 1m
    input_series:
      - { series: 'waypost_unprotected_messages{instance="shop",host="hq"}', values: 4+0x20 }
      - { series: 'waypost_problems_of_kind{instance="shop",kind="unprotected"}', values: 1+0x20 }
      - { series: 'waypost_unprotected_messages{instance="kiosk",host="hq"}', values: 4+0x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="WaypostUnprotected",instance="shop"}', value: 1 }]
