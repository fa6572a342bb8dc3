// Makes all tables sortable. Long tables also get a filter and are initially collapsed.
for (const figure of document.querySelectorAll("figure.table")) {
  const COLLAPSED_ROW_COUNT = 12, MAX_UNCOLLAPSED_ROWS = 20;
  const body = figure.querySelector("tbody");
  const rows = [...body.rows];
  const headers = [...figure.querySelectorAll("th")];
  const collator = new Intl.Collator("en", { numeric: true });
  const filter = Object.assign(document.createElement("input"), {
    type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows",
  });
  const count = document.createElement("span");
  const toggle = Object.assign(document.createElement("button"), { type: "button" });
  let expanded = rows.length <= MAX_UNCOLLAPSED_ROWS;

  const containsWord = (row, word) =>
    [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(word));

  const renderRows = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    const matchingRows = rows.filter((row) => words.every((word) => containsWord(row, word)));
    const visible = expanded ? matchingRows : matchingRows.slice(0, COLLAPSED_ROW_COUNT);
    body.replaceChildren(...visible);
    count.textContent = `${visible.length} of ${matchingRows.length} rows`;
    toggle.textContent = expanded ? "Show fewer" : "Show all";
    toggle.hidden = matchingRows.length <= COLLAPSED_ROW_COUNT;
  };

  headers.forEach((header, column) => {
    const numeric = header.classList.contains("n");
    const getValue = (row) => row.cells[column].dataset.value?.replace("inf", "Infinity");
    const getText = (row) => row.cells[column].textContent;
    header.addEventListener("click", () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      headers.forEach((other) => (other.ariaSort = null));
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      rows.sort((a, b) =>
        numeric // NaN sorts last in both directions
          ? isNaN(getValue(a)) - isNaN(getValue(b)) || sign * (getValue(a) - getValue(b))
          : sign * collator.compare(getText(a), getText(b)));
      renderRows();
    });
  });

  if (expanded) continue;
  const controls = Object.assign(document.createElement("div"), { className: "controls" });
  controls.append(filter, count, toggle);
  figure.querySelector("figcaption").after(controls);
  filter.addEventListener("input", renderRows);
  toggle.addEventListener("click", () => {
    expanded = !expanded;
    renderRows();
  });
  renderRows();
}
