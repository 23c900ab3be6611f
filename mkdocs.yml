# The manual as a site: `uv run zensical serve`, or `uv run zensical build --strict` into site/.
site_name: gpuledger
site_description: Where every GPU-hour and dollar of a Slurm or Kubernetes cluster went

theme:
  font: false # nothing is fetched from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    # Without the first entry, a browser keeps the colours of its first visit.
    - {media: "(prefers-color-scheme)", toggle: {icon: lucide/sun-moon, name: Use light colours}}
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: lucide/sun, name: Use dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: lucide/moon, name: Follow the system}
extra_css: [site.css]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.snippets: {check_paths: true}
  - pymdownx.superfences

validation:
  links: {not_found: warn, anchors: warn}

nav:
  - Start here: index.md
  - Guides:
      - guides/slurm.md
      - guides/kubernetes.md
      - guides/month.md
      - guides/my-job.md
      - guides/low-mfu.md
      - guides/reclaim.md
      - guides/quota.md
      - guides/train-or-buy.md
  - Basics: [ledger.md, commands.md, configuration.md, warnings.md, python.md, sql.md, glossary.md]
  - Connect:
      [doctor.md, slurm.md, kubernetes.md, telemetry.md, numbering.md, tables.md, collect.md, watch.md]
  - Operate: [service.md, dashboard.md, access.md, messages.md, store.md, scale.md, limits.md]
  - Understand:
      [my-jobs.md, findings.md, standing-figures.md, training.md, meter.md, explain.md, serving.md]
  - Charge: [rates.md, cloud.md, billing.md, organisation.md]
  - Act: [reclaim.md, replay.md, policy.md]
  - Plan: [plan-ladder.md, plan-size.md, plan-train.md, plan-serve.md, forecast.md, plan-buy.md]
  - Reference:
      - reference/commands.md
      - reference/configuration.md
      - reference/json.md
      - reference/sql.md
      - reference/http-api.md
      - reference/python.md
      - gpus.md
      - models.md
  - About: [methods.md, Changelog: changelog.md, contributing.md]
