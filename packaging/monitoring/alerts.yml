# Prometheus alert rules for `cacheguard status --listen`. List this file under rule_files.
groups:
  - name: cacheguard
    rules:
      - alert: CacheguardExporterDown
        expr: up == 0 and on (job, instance) last_over_time(cacheguard_up[1d])
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} serves no cacheguard figures, so no other alert can fire"

      - alert: CacheguardNodeDown
        expr: cacheguard_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The primary {{ $labels.node }} can't be read"
          description: It is down, refuses the login, or lacks the module. The exporter's log says which.

      - alert: CacheguardPanicked
        expr: cacheguard_panics_total > 0
        labels: { severity: warning }
        annotations:
          summary: "The module on {{ $labels.node }} has had an internal error"
          description: Please report the line in the server's log.

      - alert: CacheguardRecovered
        expr: max_over_time(cacheguard_recovery_left_seconds[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} has recovered from a crash or a failover"
          description: Its values are reloaded, and guards without a follower must be rebuilt.

      - alert: CacheguardGuardNotBlocking
        expr: cacheguard_guard_blocking == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The guard {{ $labels.guard }} lets every lookup through"
          description: cacheguard_guard_faults has the reason.

      - alert: CacheguardGuardRebuildDue
        expr: cacheguard_guard_rebuild_due == 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "The guard {{ $labels.guard }} should be rebuilt"

      - alert: CacheguardUnguardedLoads
        expr: rate(cacheguard_unguarded_loads_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Reads on {{ $labels.node }} name a guard that is missing or not blocking"

      # A server that restarts forgets its followers, so one that never comes back has no series.
      - alert: CacheguardFollowerDown
        expr: >
          cacheguard_follower_up == 0
          or (max_over_time(cacheguard_follower_up[1h]) unless cacheguard_follower_up)
          and on (job, instance) cacheguard_up == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The follower {{ $labels.follower }} is down, so changed rows stay cached"
          description: If it was retired, this ends within an hour.

      - alert: CacheguardFollowerBehind
        expr: cacheguard_follower_lag_seconds >= 2.5 and cacheguard_follower_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The follower {{ $labels.follower }} is {{ $value | humanizeDuration }} behind"
          description: Invalidations are as late as that, and its guards don't block.

      - alert: CacheguardReadsTurnedAway
        expr: >
          sum without (status) (rate(cacheguard_reads_total{status="busy"}[5m]))
          / sum without (status) (rate(cacheguard_reads_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of reads on {{ $labels.node }} get busy"
          description: Loads are slow or failing, or a budget is too small.

      - alert: CacheguardLeasesExpiring
        expr: >
          rate(cacheguard_expired_leases_total[5m])
          / sum without (status) (rate(cacheguard_reads_total{status=~"load|refresh"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of leases on {{ $labels.node }} run out"
          description: Loaders die, or need a longer LEASE.

      - alert: CacheguardFillsRefused
        expr: >
          rate(cacheguard_refused_fills_total[5m])
          / sum without (status) (rate(cacheguard_reads_total{status=~"load|refresh"}[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of loads on {{ $labels.node }} are thrown away"
          description: Rows change faster than they load. cacheguard_prefix_refused_fills_total says which.

      - alert: CacheguardSilentChanges
        expr: sum without (node) (increase(cacheguard_prefix_silent_changes_total[1h])) > 0
        for: 5m
        labels: { severity: info }
        annotations:
          summary: "Values under {{ $labels.prefix }} change with no invalidation"
          description: A writer forgets to invalidate. Silence this for a prefix that relies on its lifetime.

      - alert: CacheguardPurgesOverflowing
        expr: rate(cacheguard_purge_overflows_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} gets more purges than it can remember, which costs hits"
