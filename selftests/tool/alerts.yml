# For `promtool test rules`.
rule_files: [../../packaging/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'pindown_up{instance="down"}', values: 0x90}
      - {series: 'pindown_up{instance="well"}', values: 1x90}
      - {series: 'pindown_enabled{instance="off"}', values: 0x90}
      - {series: 'pindown_enabled{instance="well"}', values: 1x90}
      - {series: 'pindown_unguarded_processes{instance="exposed",reason="static"}', values: 2x90}
      - {series: 'pindown_unguarded_processes{instance="well",reason="disabled"}', values: 2x90}
      - {series: 'pindown_stale_keys_total{instance="saved"}', values: 0x60 8x30}
      - {series: 'pindown_stale_keys_total{instance="well"}', values: 8x90}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="PindownModuleMissing",instance="down"}', value: 1}
          - {labels: '{alertname="PindownNotEnabled",instance="off"}', value: 1}
          - {labels: '{alertname="PindownUnguardedProcesses",instance="exposed"}', value: 1}
          - {labels: '{alertname="PindownStoppedStaleKeys",instance="saved"}', value: 1}
