// Draws the text of `Profile.folded()` in `container`, callers above the functions that they call.
// Choosing a box widens it. Names are only ever set as text. It needs no style sheet.
globalThis.drawFlameGraph = function (container, folded) {
  const ROW = 24;
  const NARROWEST = 0.002;
  const newNode = (name, parent) => ({ name, parent, time: 0, children: new Map() });
  const root = newNode("All tasks", null);
  for (const line of folded.split("\n").filter(Boolean)) {
    const space = line.lastIndexOf(" ");
    const time = Number(line.slice(space + 1));
    let node = root;
    root.time += time;
    for (const name of line.slice(0, space).split(";")) {
      if (!node.children.has(name)) node.children.set(name, newNode(name, node));
      node = node.children.get(name);
      node.time += time;
    }
  }
  if (!root.time) {
    container.textContent = "No task ran during the profile.";
    return;
  }

  const graph = document.createElement("div");
  const caption = document.createElement("p");
  graph.style.position = "relative";
  caption.style.cssText = "min-height: 3em; margin: 8px 0 0; overflow-wrap: anywhere";
  container.replaceChildren(graph, caption);

  const describe = (node) =>
    `${node.name}: ${(node.time / 1000).toFixed(2)} s, ` +
    `${((100 * node.time) / root.time).toFixed(1)}%`;
  const withoutFolders = (name) => name.replace(/ \(.*[/\\]([^/\\]*:\d+\))$/, " ($1");

  // Tasks are blue. A function has the same warm colour on each of its lines.
  function colour(node) {
    if (!node.parent?.parent) return "hsl(210 60% 80%)";
    let hash = 0;
    for (const letter of node.name.split(" (")[0]) hash = (hash * 31 + letter.codePointAt(0)) % 997;
    return `hsl(${10 + (hash % 45)} 85% 74%)`;
  }

  function addBox(node, depth, left, width) {
    const box = document.createElement("button");
    box.type = "button";
    box.textContent = withoutFolders(node.name);
    box.title = describe(node);
    box.style.cssText = `position: absolute; top: ${depth * ROW}px; left: ${100 * left}%;
      width: calc(${100 * width}% - 1px); height: ${ROW - 1}px; min-width: 0; min-height: 0;
      padding: 0; border: 0; border-radius: 2px; overflow: hidden; white-space: nowrap;
      text-overflow: ellipsis; text-align: left; text-indent: 4px; cursor: pointer;
      font: 12px system-ui, sans-serif; color: #111; background: ${colour(node)}`;
    box.onmouseenter = box.onfocus = () => (caption.textContent = describe(node));
    box.onclick = () => show(node).focus();
    graph.append(box);
    return box;
  }

  // Returns the number of rows down to the deepest box.
  function addChildren(node, depth, left, whole) {
    let rows = depth;
    for (const child of [...node.children.values()].sort((a, b) => b.time - a.time)) {
      const width = child.time / whole;
      if (width < NARROWEST) break;
      addBox(child, depth, left, width);
      rows = Math.max(rows, addChildren(child, depth + 1, left, whole));
      left += width;
    }
    return rows;
  }

  function show(chosen) {
    const path = [];
    for (let node = chosen; node; node = node.parent) path.unshift(node);
    graph.replaceChildren();
    const boxes = path.map((node, depth) => addBox(node, depth, 0, 1));
    graph.style.height = `${addChildren(chosen, path.length, 0, chosen.time) * ROW}px`;
    caption.textContent = describe(chosen);
    return boxes.at(-1);
  }

  show(root);
};
