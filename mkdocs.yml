site_name: glasspool
site_description: A pool of worker processes for Python that you can see into
site_dir: build/site
dev_addr: 127.0.0.1:8001
strict: true
use_directory_urls: false  # Links then work when the site is opened from disk.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, pool, telemetry]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Nothing is loaded from another host.
  icon:
    logo: material/waves
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      toggle: {icon: material/weather-night, name: Use dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      toggle: {icon: material/weather-sunny, name: Use light colours}
extra_css: [styles/manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [docs/hooks.py:HideUnknownKeywords]
            filters: ["!^_"]
            group_by_category: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: true
            show_root_heading: true
            show_source: false
            line_length: 80

nav:
  - Start:
      - glasspool: index.md
      - Tutorial: tutorial.md
      - demo.md
      - Coming from another pool: migrating.md
  - Guides:
      - Run work:
          - Tasks: tasks.md
          - Sync code: executor.md
          - Batches and streams: batches.md
          - Labels, progress and aborts: jobs.md
          - Batch single calls: batching.md
          - scripts.md
          - Workers: workers.md
          - control.md
          - Large values: buffers.md
      - Handle failure:
          - Errors and retries: errors.md
          - Timeouts and cancelling: timeouts.md
          - Overload: overload.md
      - Fit it into a program:
          - web-servers.md
          - django.md
          - bots.md
          - Testing and coverage: testing.md
  - Operations:
      - See into it:
          - metrics.md
          - task-metrics.md
          - tracing.md
          - logging.md
          - live-page.md
          - The command: command.md
          - profiling.md
          - events.md
          - dashboards.md
          - runbook.md
      - Deploy it:
          - deployment.md
          - multi-process.md
          - Dask: dask.md
  - Reference:
      - reference/pool.md
      - reference/executor.md
      - reference/tasks.md
      - reference/errors.md
      - reference/events.md
      - reference/telemetry.md
      - reference/integrations.md
      - guarantees.md
  - Project:
      - design.md
      - benchmarks.md
      - development.md
      - changelog.md
