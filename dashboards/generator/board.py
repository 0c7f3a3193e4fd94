"""What both dashboards share: variables, the crash annotation, links and rows."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model

from .panels import DATASOURCE
from .promql import SCOPE, rate, series

TAG = "glasspool"
# Far above the ids of panels, which their authors choose.
FIRST_ROW_ID = 1000


def board(
    name: str,
    description: str,
    rows: Mapping[str, Sequence[Builder[model.Panel]]],
    *variables: dashboard.QueryVariable,
) -> model.Dashboard:
    builder = (
        dashboard.Dashboard(f"Glasspool / {name}")
        .uid(f"glasspool-{name.lower()}")
        .description(description)
        .tags([TAG])
        .readonly()
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([*_scope_variables(), *variables])
        .annotation(_crashes())
        .link(
            dashboard.DashboardLink("Glasspool")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags([TAG])
            .include_vars(True)
            .keep_time(True)
        )
    )
    for row_id, (title, panels) in enumerate(rows.items(), FIRST_ROW_ID):
        builder.with_row(dashboard.Row(title).id(row_id))
        for panel in panels:
            builder.with_panel(panel)
    return builder.build()


def label_variable(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.title())
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def _scope_variables() -> list[Builder[model.VariableModel]]:
    variables: list[Builder[model.VariableModel]] = [
        dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    ]
    # Each variable offers only what the ones before it leave.
    for index, matcher in enumerate(SCOPE):
        label = matcher.partition("=")[0]
        selector = f"glasspool_workers_target{{{', '.join(SCOPE[:index])}}}"
        variables.append(label_variable(label, selector))
    return variables


def _crashes() -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name("Crashes")
        .datasource(DATASOURCE)
        .icon_color("red")
        .expr(rate(series("worker_crashes_total"), "instance, pool, cause, signal") + " > 0")
        .step("5s")
        .title_format("Worker crash in {{pool}}")
        .text_format("{{instance}}: cause {{cause}}, signal {{signal}}")
        .tag_keys("pool,cause")
    )
