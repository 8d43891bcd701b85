# Alert rules for what `pindown metrics` exports.
groups:
  - name: pindown
    rules:
      - alert: PindownModuleMissing
        expr: pindown_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} guards nothing: modprobe pindown"
      - alert: PindownNotEnabled
        expr: pindown_enabled == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} guards only the jobs that ask: pindown enable"
      - alert: PindownUnguardedProcesses
        expr: pindown_unguarded_processes{reason!="disabled"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs processes that may use stale keys: pindown status says why"
      - alert: PindownStoppedStaleKeys
        expr: increase(pindown_stale_keys_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "A job on {{ $labels.instance }} would have moved wrong bytes without the guard"
