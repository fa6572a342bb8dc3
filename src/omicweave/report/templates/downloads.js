// Figures are downloaded from the inline SVG, because the page may be shared without figures/.
for (const button of document.querySelectorAll("button[data-svg]")) {
  button.addEventListener("click", () => {
    const svg = button.closest("figure").querySelector(".plot svg");
    const markup = new XMLSerializer().serializeToString(svg);
    const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(markup)}`;
    const download = `${button.dataset.svg}.svg`;
    Object.assign(document.createElement("a"), { href, download }).click();
  });
}
