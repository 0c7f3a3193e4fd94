// The types that test_schema.py holds the dashboards to.
import type * as schema from "@grafana/schema";
import type * as heatmap from "@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds an enum's value, which TypeScript will not take for the enum.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Panel<Type, Options, Custom> = Omit<schema.Panel, "type" | "options" | "fieldConfig"> & {
  type: Type;
  options: Options;
  fieldConfig: Omit<schema.FieldConfigSource, "defaults"> & {
    defaults: Omit<schema.FieldConfig, "custom"> & { custom?: Custom };
  };
};

// The Prometheus data source reads these keys, which the core schema does not list.
type Annotation = schema.AnnotationQuery &
  Record<"expr" | "step" | "titleFormat" | "textFormat" | "tagKeys", string>;

export type Dashboard = Json<
  Omit<schema.Dashboard, "panels" | "annotations"> & {
    annotations: { list: Annotation[] };
    panels: Array<
      | schema.RowPanel
      | Panel<"heatmap", heatmap.Options, heatmap.FieldConfig>
      | Panel<"stat", stat.Options, never>
      | Panel<"table", table.Options, table.FieldConfig>
      | Panel<"timeseries", timeseries.Options, timeseries.FieldConfig>
    >;
  }
>;
