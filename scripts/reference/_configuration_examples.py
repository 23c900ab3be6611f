"""For each top-level key of the configuration, an example and the pages that explain it."""

EXAMPLES: dict[str, tuple[str, dict[str, str]]] = {
    "timezone": ("timezone: Europe/Berlin", {"the ledger": "ledger.md"}),
    "store": ("store: /var/lib/gpuledger", {"the store": "store.md"}),
    "keep_samples_days": ("keep_samples_days: 90", {"the store": "store.md"}),
    "collect": (
        """
        collect:
          slurm: {}
          prometheus:
            url: http://prometheus:9090
            token: {env: PROMETHEUS_TOKEN}
        """,
        {"collecting": "collect.md", "Kubernetes": "kubernetes.md"},
    ),
    "training": (
        """
        training:
          logs: ["/scratch/*/slurm-*.out"]
        """,
        {"training logs": "training.md"},
    ),
    "serving": (
        """
        serving:
          targets:
            - service: chat-70b
              first_token_s: 1
              per_token_s: 50ms
        """,
        {"serving": "serving.md"},
    ),
    "rules": (
        """
        rules:
          - match: {queue: [debug, "dev-*"]}
            kind: dev
          - match: {user: ada}
            team: vision
            from: 2026-03-16
        """,
        {"rules": "configuration.md#rules"},
    ),
    "departments": (
        """
        departments:
          science: [physics, "bio-*"]
          physics:
            - lab1
            - {team: lab2, until: 2026-04-01}
        """,
        {"departments": "organisation.md"},
    ),
    "gpus": (
        """
        gpus:
          - {name: H100 SXM, power_w: 500}
          - name: X1
            driver_names: [Acme X1]
            peak_tflops: {bf16: 400}
        """,
        {"GPUs": "gpus.md"},
    ),
    "hosts": ("hosts: {10.0.0.7: gpu07}", {"doctor": "doctor.md"}),
    "columns": ("columns: {Cards: gpus}", {"plain tables": "tables.md"}),
    "utilization_scale": ("utilization_scale: 1", {"telemetry": "telemetry.md"}),
    "trust_gpu_indices": ("trust_gpu_indices: true", {"GPU numbering": "numbering.md"}),
    "power": ("power: {near_idle: 30%}", {"findings": "findings.md", "reclaim": "reclaim.md"}),
    "currency": ("currency: EUR", {"rates": "rates.md"}),
    "rate": ("rate: 2.50", {"rates": "rates.md"}),
    "rates": (
        """
        rates:
          - {gpu_model: H100, reserved: 2.20}
          - {queue: preemptible, spot: 1.30}
        """,
        {"rates": "rates.md", "cloud prices": "cloud.md"},
    ),
    "electricity": (
        """
        electricity:
          price_per_kwh: 0.12
          pue: 1.3
        """,
        {"rates": "rates.md"},
    ),
    "billing": (
        """
        billing:
          issuer: Research Computing
          share: use
          prices:
            - {queue: dev, per_gpu_hour: 1}
        """,
        {"billing": "billing.md", "contracts": "organisation.md"},
    ),
    "budgets": (
        """
        budgets:
          - team: nlp
            amount: 50k
            per: month
        """,
        {"billing": "billing.md", "allocations": "organisation.md"},
    ),
    "findings": (
        """
        findings:
          idle_holder: {held_s: 4h}
          dismissed:
            - job: 4711
              reason: Held for the launch
              until: 2026-04-01
        """,
        {"findings": "findings.md"},
    ),
    "reclaim": (
        """
        reclaim:
          idle_s: 2h
          enforce:
            - {queues: [dev, "interactive-*"]}
          exempt:
            - {qos: deadline}
        """,
        {"reclaim": "reclaim.md"},
    ),
    "notify": (
        """
        notify:
          mail:
            host: smtp.example.org
            from: gpus@example.org
          channels:
            ops: {env: OPS_URL}
          operator: ops
          user_template: "{user}@example.org"
        """,
        {"messages": "messages.md"},
    ),
    "digest": (
        """
        digest:
          target:
            utilization_percent: 70
            p95_wait_minutes: 60
        """,
        {"messages": "messages.md"},
    ),
    "alerts": (
        """
        alerts:
          idle_job: {minutes: 120}
          budget: true
        """,
        {"messages": "messages.md"},
    ),
    "dashboard": (
        """
        dashboard:
          munge: true
          admins: [group:hpc-admins]
          leads: {nlp: [ada]}
        """,
        {"access": "access.md"},
    ),
    "server": ("server: http://head.example.org:8650", {"access": "access.md"}),
    "service": (
        """
        service:
          digest: monday 08:00
          reclaim: warn-only
        """,
        {"the service": "service.md"},
    ),
}
