// Interactive sub-network viewer. Nodes are pre-sorted within their columns, and edges by priority.
for (const figure of document.querySelectorAll("figure.network")) {
  const WIDTH = 820, ROW_HEIGHT = 19, TOP_MARGIN = 40, COLUMN_X = [190, 305, 620];
  const HINT = "Hover over or click a node to show its edges.";
  const { nodes, edges } = JSON.parse(figure.querySelector("script").textContent);
  const [componentSelect, slider, output, search, nodeInfo, graph] =
    ["select", "[type=range]", "output", "[type=search]", ".node-info", ".graph"]
      .map((selector) => figure.querySelector(selector));
  let nodeElements = new Map(), edgeElements = new Map(), pinnedNode = null;

  const appendElement = (tag, attributes, parent, text = "") => {
    const element = document.createElementNS(graph.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return parent.appendChild(element);
  };
  const getEndpoints = (edge) => [nodes[edge.source], nodes[edge.target]];
  const getComponentEdges = () =>
    edges.filter((edge) =>
      !componentSelect.value || getEndpoints(edge)[0].component === Number(componentSelect.value));

  const highlightNode = (node) => {
    const query = search.value.trim().toLowerCase();
    const matchesQuery = (other) => other.name.toLowerCase().includes(query);
    const highlighted = new Set(node ? [node] : [...nodeElements.keys()].filter(matchesQuery));
    const neighborhood = new Set(highlighted);
    for (const [edge, path] of edgeElements) {
      const isIncident = getEndpoints(edge).some((end) => highlighted.has(end));
      if (isIncident) getEndpoints(edge).forEach((end) => neighborhood.add(end));
      path.classList.toggle("dimmed", !isIncident);
    }
    for (const [other, element] of nodeElements)
      element.classList.toggle("dimmed", !neighborhood.has(other));
    const neighbors = [...neighborhood].filter((n) => n !== node).map((n) => n.name);
    if (node) nodeInfo.textContent = `${node.description} Adjacent to ${neighbors.join(", ")}.`;
    else nodeInfo.textContent = query ? `Matching nodes: ${highlighted.size}.` : HINT;
  };

  const layOutNodes = (visibleEdges) => {
    const visibleNodes = new Set(visibleEdges.flatMap(getEndpoints));
    const columns = COLUMN_X.map((_, k) =>
      nodes.filter((n) => n.column === k && visibleNodes.has(n)));
    const height = ROW_HEIGHT * Math.max(...columns.map((column) => column.length));
    columns.forEach((column, k) => {
      column.forEach((node, row) => {
        node.x = COLUMN_X[k];
        node.y = TOP_MARGIN + (height * (row + 0.5)) / column.length;
      });
      const heading = { x: COLUMN_X[k], y: 14, class: "column" };
      if (column.length) appendElement("text", heading, graph, column[0].heading);
    });
    graph.setAttribute("viewBox", `0 0 ${WIDTH} ${TOP_MARGIN + height + 10}`);
    return columns.flat();
  };

  const drawEdge = (edge) => {
    const [source, target] = getEndpoints(edge);
    const label = nodeElements.get(source).lastChild;
    const start = source.column === 1 ? source.x + 17 + label.getComputedTextLength() : source.x;
    const arcX = source.x - 14 - Math.min(200, Math.abs(source.y - target.y));
    const controlX = source.x === target.x ? arcX : (start + target.x) / 2;
    const d = `M${start},${source.y} C${controlX},${source.y} ${controlX},${target.y} ${target.x},${target.y}`;
    const path = appendElement("path", { d, "stroke-width": 1.4 * edge.width }, graph);
    return graph.insertBefore(path, graph.firstChild); // behind the nodes
  };

  const drawNode = (node) => {
    const transform = `translate(${node.x},${node.y})`;
    const element = appendElement("g", { tabindex: 0, transform }, graph);
    appendElement("circle", { r: 1.4 * node.radius, fill: node.color, stroke: "white" }, element);
    const labelPosition = node.column ? { x: 13 } : { x: -13, "text-anchor": "end" };
    appendElement("text", labelPosition, element, node.label);
    for (const event of ["mouseenter", "focus"])
      element.addEventListener(event, () => highlightNode(node));
    for (const event of ["mouseleave", "blur"])
      element.addEventListener(event, () => highlightNode(pinnedNode));
    element.addEventListener("click", () => (pinnedNode = pinnedNode === node ? null : node));
    return element;
  };

  const renderGraph = () => {
    slider.max = getComponentEdges().length;
    const visibleEdges = getComponentEdges().slice(0, Number(slider.value));
    output.textContent = `${visibleEdges.length} of ${slider.max}`;
    graph.replaceChildren();
    const positionedNodes = layOutNodes(visibleEdges);
    nodeElements = new Map(positionedNodes.map((node) => [node, drawNode(node)]));
    edgeElements = new Map(visibleEdges.map((edge) => [edge, drawEdge(edge)]));
    highlightNode((pinnedNode = null));
  };

  const resetSlider = () => {
    slider.max = getComponentEdges().length;
    slider.value = edges.filter((edge) => edge.initially_visible).length;
    renderGraph();
  };

  const components = [...new Set(nodes.map((node) => node.component))].sort((a, b) => a - b);
  componentSelect.append(new Option("all sub-networks", ""));
  componentSelect.append(...components.map((k) => new Option(`sub-network ${k}`, k)));
  componentSelect.addEventListener("change", resetSlider);
  slider.addEventListener("input", renderGraph);
  search.addEventListener("input", () => highlightNode((pinnedNode = null)));
  figure.querySelector(".viewer").hidden = false;
  resetSlider();
}
