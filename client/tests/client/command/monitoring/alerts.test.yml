# In each case the alert fires for the instance "bad", and nothing fires for "good".
rule_files: [../../../../../packaging/monitoring/alerts.yml]
tests:
  - name: CacheguardExporterDown, but not if another exporter is down
    interval: 1m
    input_series:
      - { series: 'up{instance="bad"}', values: 1 0x5 }
      - { series: 'up{instance="good"}', values: 1 0x5 }
      - { series: 'cacheguard_up{instance="bad", node="a"}', values: 1 stale }
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="CacheguardExporterDown", instance="bad"}', value: 1 }]

  - name: CacheguardNodeDown, but not if one scrape fails
    interval: 1m
    input_series:
      - { series: 'cacheguard_up{instance="bad"}', values: 1 1 1 0 0 0 }
      - { series: 'cacheguard_up{instance="good"}', values: 1 1 1 1 1 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="CacheguardNodeDown", instance="bad"}', value: 1 }]

  - name: CacheguardPanicked, but not if there was none
    interval: 1m
    input_series:
      - { series: 'cacheguard_panics_total{instance="bad"}', values: 0 1x4 }
      - { series: 'cacheguard_panics_total{instance="good"}', values: 0x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="CacheguardPanicked", instance="bad"}', value: 1 }]

  - name: CacheguardRecovered, but not if it was long ago
    interval: 1m
    input_series:
      - { series: 'cacheguard_recovery_left_seconds{instance="bad"}', values: 0x9 45 0x4 }
      - { series: 'cacheguard_recovery_left_seconds{instance="good"}', values: 45 0x14 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="CacheguardRecovered", instance="bad"}', value: 1 }]

  - name: CacheguardGuardNotBlocking, but not if a rebuild is under way
    interval: 1m
    input_series:
      - { series: 'cacheguard_guard_blocking{instance="bad"}', values: 0x15 }
      - { series: 'cacheguard_guard_blocking{instance="good"}', values: 1x9 0x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="CacheguardGuardNotBlocking", instance="bad"}', value: 1 }]

  - name: CacheguardGuardRebuildDue, but not if it has only just become due
    interval: 1m
    input_series:
      - { series: 'cacheguard_guard_rebuild_due{instance="bad"}', values: 1x70 }
      - { series: 'cacheguard_guard_rebuild_due{instance="good"}', values: 0x59 1x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples: [{ labels: '{alertname="CacheguardGuardRebuildDue", instance="bad"}', value: 1 }]

  - name: CacheguardUnguardedLoads, but not if they have stopped
    interval: 1m
    input_series:
      - { series: 'cacheguard_unguarded_loads_total{instance="bad"}', values: 0+1x20 }
      - { series: 'cacheguard_unguarded_loads_total{instance="good"}', values: 0+100x5 500x14 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="CacheguardUnguardedLoads", instance="bad"}', value: 1 }]

  - name: CacheguardFollowerDown, but not if it restarts
    interval: 1m
    input_series:
      - { series: 'cacheguard_follower_up{instance="bad"}', values: 1 0x4 }
      - { series: 'cacheguard_follower_up{instance="good"}', values: 1x4 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="CacheguardFollowerDown", instance="bad"}', value: 1 }]

  - name: CacheguardFollowerDown, but not if it is back after the server forgot it
    interval: 1m
    input_series:
      - { series: 'cacheguard_follower_up{instance="bad"}', values: 1 stale }
      - { series: 'cacheguard_follower_up{instance="good"}', values: 1 stale 1x3 }
      - { series: 'cacheguard_follower_up{instance="exporter-is-down"}', values: 1 stale }
      - { series: 'cacheguard_up{instance="bad"}', values: 1x5 }
      - { series: 'cacheguard_up{instance="good"}', values: 1x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="CacheguardFollowerDown", instance="bad"}', value: 1 }]

  - name: CacheguardFollowerBehind, but not if it keeps up
    interval: 1m
    input_series:
      - { series: 'cacheguard_follower_lag_seconds{instance="bad"}', values: 3x10 }
      - { series: 'cacheguard_follower_lag_seconds{instance="good"}', values: 2x10 }
      - { series: 'cacheguard_follower_up{instance="bad"}', values: 1x10 }
      - { series: 'cacheguard_follower_up{instance="good"}', values: 1x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="CacheguardFollowerBehind", instance="bad"}', value: 1 }]

  - name: CacheguardReadsTurnedAway, but not if few are
    interval: 1m
    input_series:
      - { series: 'cacheguard_reads_total{instance="bad", status="busy"}', values: 0+6x20 }
      - { series: 'cacheguard_reads_total{instance="good", status="busy"}', values: 0+5x20 }
      - { series: 'cacheguard_reads_total{instance="bad", status="load"}', values: 0+100x20 }
      - { series: 'cacheguard_reads_total{instance="good", status="load"}', values: 0+100x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="CacheguardReadsTurnedAway", instance="bad"}', value: 1 }]

  - name: CacheguardLeasesExpiring, but not if few do
    interval: 1m
    input_series:
      - { series: 'cacheguard_expired_leases_total{instance="bad"}', values: 0+6x20 }
      - { series: 'cacheguard_expired_leases_total{instance="good"}', values: 0+4x20 }
      - { series: 'cacheguard_reads_total{instance="bad", status="load"}', values: 0+100x20 }
      - { series: 'cacheguard_reads_total{instance="good", status="load"}', values: 0+100x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="CacheguardLeasesExpiring", instance="bad"}', value: 1 }]

  - name: CacheguardFillsRefused, but not if most are stored
    interval: 1m
    input_series:
      - { series: 'cacheguard_refused_fills_total{instance="bad"}', values: 0+60x20 }
      - { series: 'cacheguard_refused_fills_total{instance="good"}', values: 0+40x20 }
      - { series: 'cacheguard_reads_total{instance="bad", status="load"}', values: 0+100x20 }
      - { series: 'cacheguard_reads_total{instance="good", status="load"}', values: 0+100x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="CacheguardFillsRefused", instance="bad"}', value: 1 }]

  - name: CacheguardSilentChanges, but not if they are old
    interval: 1m
    input_series:
      - { series: 'cacheguard_prefix_silent_changes_total{instance="bad"}', values: 0x9 1x10 }
      - { series: 'cacheguard_prefix_silent_changes_total{instance="good"}', values: 7x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="CacheguardSilentChanges", instance="bad"}', value: 1 }]

  - name: CacheguardPurgesOverflowing, but not if it was one burst
    interval: 1m
    input_series:
      - { series: 'cacheguard_purge_overflows_total{instance="bad"}', values: 0+1x20 }
      - { series: 'cacheguard_purge_overflows_total{instance="good"}', values: 0x14 9x5 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="CacheguardPurgesOverflowing", instance="bad"}', value: 1 }]
