// The parts of the page that are text: pools, figures, tasks and incidents.
"use strict";

const HEALTH = {
  healthy: ["Healthy", "good", "No fault in the last 10 s"],
  faults: ["Faults", "timeout", "In the last 10 s"],
  degraded: ["Degraded", "crash", "A slot is out of restarts"],
  down: ["Down", "crash", "No worker can start"],
  new: ["Not started", "faint", "It starts on first use"],
  starting: ["Starting", "error", "Waiting for workers"],
  closing: ["Closing", "error", "Finishing its tasks"],
  closed: ["Closed", "faint", "It takes no work"],
};

function showPools({ pools, pool, pid }) {
  const nav = $("pools");
  arrange(nav, pools.map(({ name, health }, index) => {
    const link = nav.children[index] ?? el("a", { href: `#${index}` });
    setText(link, name);
    link.title = HEALTH[health][0];
    link.dataset.kind = HEALTH[health][1];
    link.setAttribute("aria-current", index === pool);
    return link;
  }));
  document.title = `${pools[pool].name}: ${HEALTH[pools[pool].health][0].toLowerCase()} · glasspool`;
  setText($("process"), `This page shows one server process, pid ${pid}. Any others have pools of their own.`);
}

function showFigures(model) {
  const { stats, capacity, wait, pools, pool } = model.report;
  const [health, kind, why] = HEALTH[pools[pool].health];
  const failed = model.total(["error", "timeout", "crash"], 60), refused = model.total(["rejected"], 60);
  const restarts = stats.dead ? `${stats.dead} dead` : `${amount(stats.restarts)} restart${stats.restarts === 1 ? "" : "s"}`;
  const figures = [
    ["Status", health, "", why, kind],
    ["Busy workers", `${stats.busy}`, `of ${stats.size}`, `${stats.ready} up, ${restarts}`],
    ["Completed", amount(model.total(["ok"], 5) / 5), "a second", `${amount(stats.completed)} in all`],
    ["Waiting", amount(stats.queued), capacity === null ? "" : `of ${amount(capacity)}`, wait ? `p95 wait ${duration(wait[1])}` : "No recent waits"],
    ["Failed", amount(failed), "last minute", `${amount(stats.failed)} in all`, failed && "crash"],
    ["Refused", amount(refused), "last minute", `${amount(stats.rejected)} in all`, refused && "rejected"],
  ];
  arrange($("figures"), figures.map(([label, value, unit, note, kind], index) => {
    const figure = $("figures").children[index] ??
      el("div", {}, el("dt", {}, label), el("dd", {}, el("b"), el("span")), el("dd", {}, el("small")));
    figure.dataset.kind = kind || "text";
    figure.querySelectorAll("b, span, small").forEach((node, n) => setText(node, [value, unit, note][n]));
    return figure;
  }));
}

function showTasks({ tasks }) {
  const rows = new Map([...$("tasks").children].map((row) => [row.title, row]));
  // The busiest tasks get the first colours.
  for (const task of tasks.toSorted((a, b) => b.count - a.count)) taskKind(task.name);
  arrange($("tasks"), tasks.toSorted((a, b) => a.name.localeCompare(b.name)).map((task) => {
    const cells = [amount(task.count), amount(task.failed), ...task.wait.map(duration), ...task.run.map(duration)];
    const name = shortName(task.name), module = task.name.slice(0, -name.length);
    const row = rows.get(task.name) ?? el("tr", { title: task.name },
      el("th", { "data-kind": taskKind(task.name), scope: "row" }, el("div", {}, el("span", {}, module), el("b", {}, name))),
      ...cells.map(() => el("td")),
    );
    cells.forEach((text, n) => setText(row.cells[n + 1], text));
    row.cells[2].className = task.failed ? "bad" : "nil";
    return row;
  }));
  $("no-tasks").hidden = tasks.length > 0;
}

function incidentNode(model, { at, kind, title, detail, stack, labels }) {
  return el("details", { "data-kind": kind },
    el("summary", {},
      el("span", { class: "badge" }, kind),
      el("span", { class: "title" }, title),
      el("span", { class: "count" }),
      el("time", {}, timeOfDay(model.unix(at))),
    ),
    el("p", {}, detail),
    ...labels.map((text) => el("p", {}, `Labels: ${text}`)),
    ...(stack ? [el("pre", { tabindex: 0 }, stack)] : kind === "crash" ? [el("p", {}, "It left no stack.")] : []),
  );
}

function showIncidents(model) {
  const incidents = [...model.incidents.values()].sort((a, b) => b.last - a.last);
  const list = $("incidents"), nodes = incidents.map((incident) => {
    incident.node ??= incidentNode(model, incident);
    setText(incident.node.querySelector(".count"), incident.count > 1 ? `×${amount(incident.count)}` : "");
    setText(incident.node.querySelector("time"), timeOfDay(model.unix(incident.last)));
    return incident.node;
  });
  // A stack that is being read stays where it is, even after the server has forgotten it.
  const reading = list.querySelector("[open]");
  if (reading) list.prepend(...nodes.filter((node) => !node.isConnected));
  else arrange(list, nodes);
  while (list.children.length > 200) [...list.children].findLast((node) => node !== reading).remove();
  $("no-incidents").hidden = nodes.length > 0;
}
