// The parts of the page that are text: pools, figures, the table of tasks and the profile.
"use strict";

const HEALTH = {
  healthy: ["Healthy", "good", "No fault in the last 10 s"],
  faults: ["Faults", "timeout", "In the last 10 s"],
  stalled: ["Stalled", "crash", "Tasks wait, and none has ended for 10 s"],
  behind: ["Behind", "timeout", "A task has waited over 10 s"],
  degraded: ["Degraded", "crash", "A slot is out of restarts"],
  blocked: ["Blocked", "crash", "The event loop is blocked"],
  down: ["Down", "crash", "No worker can start"],
  new: ["Not started", "faint", "It starts on first use"],
  starting: ["Starting", "error", "Waiting for workers"],
  closing: ["Closing", "error", "Finishing its tasks"],
  closed: ["Closed", "faint", "It takes no work"],
};

function showPools({ pools, pool, pid }) {
  const nav = $("pools");
  arrange(nav, pools.map(({ name, health, pid }, index) => {
    const link = nav.children[index] ?? el("a", { href: `#${index}` });
    setText(link, pid ? `${name} · ${pid}` : name);
    link.title = HEALTH[health][0];
    link.dataset.kind = HEALTH[health][1];
    link.setAttribute("aria-current", index === pool);
    return link;
  }));
  // Only `glasspool live`, which finds every process, gives each pool a pid.
  setText($("process"), pools[pool].pid ? `This pool is in the process with pid ${pid}.`
    : `This page shows one server process, pid ${pid}. Any others have pools of their own.`);
}

function showFigures(model) {
  const { stats, capacity, wait, waiting, now, pools, pool } = model.report;
  const [health, kind, why] = HEALTH[pools[pool].health], { line } = pools[pool];
  const failed = model.total(["error", "timeout", "crash"], 60), refused = model.total(["rejected"], 60);
  const restarts = stats.dead ? `${stats.dead} dead` : `${amount(stats.restarts)} restart${stats.restarts === 1 ? "" : "s"}`;
  const longest = waiting.length && now - waiting[0].start;
  const waits = waiting.length ? `Oldest for ${duration(longest)}` : wait ? `p95 wait ${duration(wait[1])}` : "No recent waits";
  const figures = [
    ["Status", health, "", line ? `${why}, at ${line}` : why, kind],
    ["Busy workers", `${stats.busy}`, `of ${stats.size}`, `${stats.ready} up, ${restarts}`],
    ["Completed", amount(model.total(["ok"], 5) / 5), "a second", `${amount(stats.completed)} in all`],
    ["Waiting", amount(stats.queued), capacity === null ? "" : `of ${amount(capacity)}`, waits, longest >= 10 && "timeout"],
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

const percentiles = (title, key) => ["p50", "p95", "p99"].map((p, n) => [`${title} ${p}`, (task) => duration(task[key][n])]);
const COLUMNS = [
  ["Count", (task) => amount(task.count)],
  ["Failed", (task) => amount(task.failed)],
  ...percentiles("Wait", "wait"),
  ...percentiles("Run", "run"),
  ["Mean CPU", (task) => (task.cpu === null ? "unknown" : duration(task.cpu))],
  ["Peak memory", (task) => (task.memory === null ? "unknown" : bytes(task.memory))],
];
$("columns").append(...COLUMNS.map(([title]) => el("th", {}, title)));

function showTasks(model) {
  const { tasks } = model.report, rows = new Map([...$("tasks").children].map((row) => [row.title, row]));
  arrange($("tasks"), tasks.toSorted((a, b) => a.name.localeCompare(b.name)).map((task) => {
    const name = shortName(task.name), module = task.name.slice(0, -name.length);
    const row = rows.get(task.name) ?? el("tr", { title: task.name },
      el("th", { class: "name", "data-kind": model.kind(task.name), scope: "row" }, el("span", {}, module), el("b", {}, name)),
      ...COLUMNS.map(([title]) => el("td", { "data-title": title })),
    );
    COLUMNS.forEach(([, text], n) => setText(row.cells[n + 1], text(task)));
    row.cells[2].className = task.failed ? "bad" : "nil";
    return row;
  }));
  $("no-tasks").hidden = tasks.length > 0;
}

function showProfile(model) {
  const { seconds, running, next_in: nextIn } = model.report.profile, { profile } = model;
  const button = $("take-profile"), flames = $("flames");
  // Not `disabled`, which would drop the keyboard's focus.
  button.setAttribute("aria-disabled", nextIn > 0);
  setText(button, running ? "Profiling…" : nextIn > 0 ? `Again in ${Math.ceil(nextIn)} s` : `Profile for ${seconds} s`);
  setText($("profile-time"), profile ? `${seconds} s up to ${timeOfDay(model.unix(profile.at))}` : "where busy workers spend their time");
  if (flames.profile === profile) return;
  flames.profile = profile;
  if (profile) drawFlameGraph(flames, profile.folded);
  else flames.replaceChildren();
}
