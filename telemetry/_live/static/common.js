// Formatting, colours and DOM building, shared by the page's other scripts.
"use strict";

const $ = (id) => document.getElementById(id);

/** Strings among `children` become text nodes, which is how a task's text stays text. */
function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Leaves unchanged text alone, so that a selection in it survives. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Make `nodes` the children, moving as few as possible, so that focus and scroll survive. */
function arrange(parent, nodes) {
  for (const child of [...parent.children]) if (!nodes.includes(child)) child.remove();
  nodes.forEach((node, at) => {
    if (parent.children[at] !== node) parent.insertBefore(node, parent.children[at] ?? null);
  });
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const amount = (n) => (n < 10000 ? plain : compact).format(n < 100 ? n : Math.round(n));

function duration(seconds) {
  if (!seconds) return "0";
  const [scale, unit] =
    seconds < 0.000995 ? [1e6, "µs"] : seconds < 0.995 ? [1e3, "ms"] : seconds < 120 ? [1, "s"] : [1 / 60, "min"];
  const n = seconds * scale;
  return `${n < 9.95 && unit !== "µs" ? n.toFixed(1) : Math.round(n)} ${unit}`;
}

function bytes(count) {
  const [scale, unit] = count < 2 ** 30 ? [2 ** 20, "MiB"] : [2 ** 30, "GiB"];
  return `${amount(count / scale)} ${unit}`;
}

function progressText(progress) {
  if (!progress) return "";
  return `${amount(progress.done)}${progress.total === null ? "" : ` of ${amount(progress.total)}`} done`;
}

/** The page's word for an outcome. Events say "rejected" where errors and docs say "refused". */
const word = (outcome) => (outcome === "rejected" ? "refused" : outcome);

/** Entries are a colour's name, a label and a shape. */
function showLegend(legend, entries) {
  const key = JSON.stringify(entries);
  if (legend.key === key) return;
  legend.key = key;
  legend.replaceChildren(...entries.map(([kind, label, shape = ""]) => el("li", { "data-kind": kind, class: shape }, label)));
}

const timeOfDay = (unix) => new Date(unix * 1000).toTimeString().slice(0, 8);
const shortName = (task) => task.replace(/^.*\.(?=[^.]+$)/, "");

const colors = new Map();

/** The value of one of the style sheet's colours, for canvases. */
function color(name) {
  if (!colors.has(name)) {
    colors.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  }
  return colors.get(name);
}

const font = (size, weight = 400) => `${weight} ${size}px ${color("font")}`;
