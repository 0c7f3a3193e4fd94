"""The kinds of panel, each with its look decided once.

Callers give each panel its id, because alerts and bookmarks link to panels by id.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, table
from grafana_foundation_sdk.builders import timeseries as timeseries_builder
from grafana_foundation_sdk.models import common as ui
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = ui.DataSourceRef(type_val="prometheus", uid="${datasource}")

OUTCOME_COLORS = {
    "ok": "green",
    "error": "yellow",
    "timeout": "orange",
    "crash": "red",
    "rejected": "purple",
    "cancelled": "blue",
}

_Panel = TypeVar("_Panel", timeseries_builder.Panel, stat.Panel, table.Panel, heatmap.Panel)


@dataclass(frozen=True)
class Line:
    expr: str
    legend: str
    exemplars: bool = False
    limit: bool = False
    """Drawn dashed and unstacked: a bound on the other lines."""


@dataclass(frozen=True)
class Column:
    title: str
    expr: str
    unit: str
    decimals: int | None = None


def single(
    panel_id: int,
    title: str,
    description: str,
    expr: str,
    *,
    unit: str,
    colors: Sequence[tuple[float | None, str]],
    decimals: int | None = None,
) -> stat.Panel:
    """One number, coloured by the last of `colors` whose lower bound it reaches."""
    panel = (
        _titled(stat.Panel(), panel_id, title, description)
        .span(4)
        .height(4)
        .unit(unit)
        .with_target(_query(0, expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(ui.BigValueGraphMode.NONE)
        .color_mode(ui.BigValueColorMode.BACKGROUND)
        .thresholds(dashboard.ThresholdsConfig().steps([model.Threshold(*c) for c in colors]))
        # Otherwise a pool that reports nothing takes the base colour, and looks healthy.
        .mappings([_no_data()])
    )
    return panel if decimals is None else panel.decimals(decimals)


def graph(
    panel_id: int,
    title: str,
    description: str,
    *lines: Line,
    unit: str,
    width: int = 8,
    stacked: bool = False,
    colors: Mapping[str, str] | None = None,
) -> timeseries_builder.Panel:
    """Lines over time. `colors` is keyed by the last word of a line's legend."""
    panel = (
        _titled(timeseries_builder.Panel(), panel_id, title, description)
        .span(width)
        .height(8)
        .unit(unit)
        .min(0)
        .fill_opacity(40 if stacked else 8)
        .show_points(ui.VisibilityMode.AUTO)
        .stacking(
            common.StackingConfig().mode(
                ui.StackingMode.NORMAL if stacked else ui.StackingMode.NONE
            )
        )
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(ui.LegendDisplayMode.LIST)
            .placement(ui.LegendPlacement.BOTTOM)
        )
        .tooltip(
            common.VizTooltipOptions()
            .mode(ui.TooltipDisplayMode.MULTI)
            .sort(ui.SortOrder.DESCENDING)
        )
    )
    for index, line in enumerate(lines):
        query = _query(index, line.expr).range().legend_format(line.legend)
        panel.with_target(query.exemplar(line.exemplars))
        if line.limit:
            panel.override_by_query(ascii_uppercase[index], _limit_style())
    for word, color in (colors or {}).items():
        panel.override_by_regexp(f"/^(.* )?{word}$/", [_fixed_color(color)])
    return panel


def distribution(panel_id: int, title: str, description: str, buckets: str) -> heatmap.Panel:
    """A histogram of seconds over time, with its exemplars."""
    query = _query(0, buckets).range().format(PromQueryFormat.HEATMAP).legend_format("{{le}}")
    return (
        _titled(heatmap.Panel(), panel_id, title, description)
        .span(12)
        .height(8)
        .unit("s")
        .with_target(query.exemplar(True))
        .max_data_points(120)
        .calculate(False)
        .y_axis(heatmap.YAxisConfig().unit("s"))
        .cell_values(heatmap.CellValues().unit("ops"))
        .color(
            heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Blues").steps(64)
        )
        .tooltip(heatmap.HeatmapTooltip().mode(ui.TooltipDisplayMode.SINGLE))
        .exemplars_color("magenta")
    )


def ranking(panel_id: int, title: str, description: str, *columns: Column) -> table.Panel:
    """A row for each set of labels, sorted by the first column."""
    panel = (
        _titled(table.Panel(), panel_id, title, description)
        .span(24)
        .height(8)
        .unit("short")
        .no_value("-")
        .cell_options(ui.TableAutoCellOptions())
        .sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(
            model.DataTransformerConfig(
                id_val="organize", options={"excludeByName": {"Time": True}}
            )
        )
    )
    for index, column in enumerate(columns):
        panel.with_target(_query(index, column.expr).instant().format(PromQueryFormat.TABLE))
        settings = {"displayName": column.title, "unit": column.unit, "decimals": column.decimals}
        panel.override_by_name(
            f"Value #{ascii_uppercase[index]}",
            [model.DynamicConfigValue(k, v) for k, v in settings.items() if v is not None],
        )
    return panel


def _titled(panel: _Panel, panel_id: int, title: str, description: str) -> _Panel:
    return panel.id(panel_id).title(title).description(description).datasource(DATASOURCE)


def _query(index: int, expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ascii_uppercase[index]).datasource(DATASOURCE).expr(expr)


def _no_data() -> model.SpecialValueMap:
    result = model.ValueMappingResult(text="No data", color="gray")
    return model.SpecialValueMap(
        options=model.DashboardSpecialValueMapOptions(model.SpecialValueMatch.NULL_AND_NAN, result)
    )


def _fixed_color(color: str) -> model.DynamicConfigValue:
    return model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": color})


def _limit_style() -> list[model.DynamicConfigValue]:
    return [
        _fixed_color("text"),
        model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]}),
        model.DynamicConfigValue("custom.fillOpacity", 0),
        model.DynamicConfigValue("custom.stacking", {"mode": "none"}),
    ]
