// Polls the server, and keeps the page in step with its answers.
"use strict";

const POLL_MS = 500;
// A hidden tab still polls, because its title shows the status.
const HIDDEN_POLL_MS = 5000;
const GIVE_UP_MS = 3000;
const CATCH_UP_MS = 20000;
const FRAME_MS = 32;
// Answers from other server processes before the page settles for one of them.
const MAX_MISSES = 20;

const timeline = new Timeline();
const charts = new Charts();
const stillness = matchMedia("(prefers-reduced-motion: reduce)");
let model = new Model();
let rendered = null; // The model that the page shows.
let seconds = 30;
let paused = false;
let wantsProfile = false;
let misses = 0;
let clockOffset = 0;
let edge = 0;
let wake = () => {}; // Ends the wait between two polls.

const wantedPool = () => Number.parseInt(location.hash.slice(1)) || 0;

function render() {
  if (!model.report) return;
  rendered = model;
  keepingPlace(() => {
    showPools(model.report);
    showFigures(model);
    showRunning(model);
    showWaiting(model);
    showIncidents(model);
    showTasks(model);
    showProfile(model);
    charts.show(model, seconds);
    timeline.label(model, seconds);
    if (paused || stillness.matches) edge = model.report.now;
    timeline.draw(model, edge, seconds);
  });
  countIncidentsAbove();
  refreshTip();
}

function glide() {
  const next = Math.min(performance.now() / 1000 + clockOffset - LAG, model.report?.now);
  const pixels = ((next - edge) / seconds) * innerWidth * devicePixelRatio;
  if (!paused && pixels >= 1 && model === rendered) timeline.draw(model, (edge = next), seconds);
  setTimeout(requestAnimationFrame, FRAME_MS, glide);
}

function showConnection(state, problem) {
  if (paused && state !== "paused") return;
  document.body.dataset.connection = state;
  const status = { live: "Live", paused: "Paused", lost: "Disconnected" }[state];
  setText($("connection"), status);
  const pool = model.report?.pools[model.report.pool];
  const title = state === "live" ? HEALTH[pool.health][0] : status;
  document.title = `${pool ? `${pool.name}: ` : ""}${title.toLowerCase()} · glasspool`;
  $("lost").hidden = state !== "lost";
  const age = model.report ? ` This is how things stood at ${timeOfDay(model.report.unix)}.` : "";
  if (problem) setText($("lost"), `Connection lost: ${problem}.${age} Trying again.`);
}

async function update() {
  const known = misses < MAX_MISSES && model.report;
  // The page's own query is kept, since it may hold a token that a proxy checks.
  const query = new URLSearchParams(location.search);
  query.set("pool", wantedPool());
  query.set("since", known ? known.now : 0);
  if (known) for (const name of ["process", "history"]) query.set(name, known[name]);
  for (const [name, wanted] of [["stacks", !document.hidden], ["profile", wantsProfile]]) {
    if (wanted) query.set(name, 1);
    else query.delete(name);
  }
  const url = `${location.origin}${location.pathname}?${query}`;
  // A routine poll is small, so silence soon means trouble. Catching up may take a slow link longer.
  const routine = known && known.pool === wantedPool() && document.body.dataset.connection === "live";
  const response = await fetch(url, { signal: AbortSignal.timeout(routine ? GIVE_UP_MS : CATCH_UP_MS) });
  if (response.status === 409 && known) return void misses++;
  if (query.has("profile")) wantsProfile = false;
  if (!response.ok) {
    const isText = response.headers.get("content-type")?.startsWith("text/plain");
    const reason = isText ? ` (${(await response.text()).slice(0, 200)})` : "";
    return showConnection("lost", `the server answered ${response.status}${reason}`);
  }
  const report = await response.json();
  if (paused) return;
  const continues = known && known.history === report.history;
  const offset = report.now - performance.now() / 1000;
  clockOffset += (offset - clockOffset) * (continues && Math.abs(offset - clockOffset) < 1 ? 0.1 : 1);
  if (!continues) {
    model = new Model();
    edge = report.now - LAG;
    for (const id of ["running", "waiting", "incidents", "tasks"]) $(id).replaceChildren();
  }
  misses = 0;
  model.absorb(report);
  showConnection("live");
  return report;
}

async function poll() {
  const before = misses;
  const report = paused ? null : await update().catch(() => showConnection("lost", "the server does not answer"));
  const timer = setTimeout(() => wake(), misses > before ? POLL_MS / 10 : document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  wake = () => {
    clearTimeout(timer);
    wake = () => {};
    poll();
  };
  if (report && !document.hidden) render();
}

function setPaused(value) {
  paused = value;
  setText($("pause"), paused ? "Resume" : "Pause");
  if (paused) showConnection("paused");
  render();
  wake();
}

document.addEventListener("visibilitychange", () => wake());
$("incidents").parentElement.addEventListener("scroll", countIncidentsAbove);
$("pause").addEventListener("click", () => setPaused(!paused));
$("take-profile").addEventListener("click", () => {
  wantsProfile = true;
  setPaused(false);
});
addEventListener("hashchange", () => setPaused(false));
addEventListener("resize", render);
for (const button of $("windows").children) {
  button.addEventListener("click", () => {
    seconds = Number(button.dataset.seconds);
    for (const each of $("windows").children) each.setAttribute("aria-pressed", each === button);
    render();
  });
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  colors.clear();
  render();
});
poll();
glide();
