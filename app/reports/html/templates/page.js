// Listens on the document, once: a notebook may hold many reports and replace them at any time.
(() => {
  if (document.ttsolveListens) return;
  document.ttsolveListens = true;

  const rowsOf = (report) => [...report.querySelectorAll(".overview tbody tr")];
  const sectionOf = (link) => document.getElementById(link.getAttribute("href").slice(1));

  function sortBy(heading) {
    const report = heading.closest(".ttsolve");
    const numeric = "numeric" in heading.dataset;
    const before = heading.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : numeric;
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

    const collator = new Intl.Collator(undefined, { numeric: true });
    const compare = (a, b) =>
      numeric ? a.dataset.key - b.dataset.key : collator.compare(a.textContent, b.textContent);
    const column = heading.cellIndex;
    const rows = rowsOf(report);
    rows.sort((a, b) => compare(a.cells[column], b.cells[column]) * (descending ? -1 : 1));
    report.querySelector(".overview tbody").append(...rows);
    report.querySelector(".kernels").append(...rows.map((row) => sectionOf(row.querySelector("a"))));
  }

  function filterBy(input) {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rowsOf(input.closest(".ttsolve"))) {
      const text = row.textContent.toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
      sectionOf(row.querySelector("a")).hidden = row.hidden;
    }
  }

  function fill(section) {
    const waiting = section.querySelector(".ttsolve .kernel > noscript");
    if (waiting) waiting.outerHTML = waiting.textContent;
  }

  function unfold(section) {
    if (!section?.matches(".ttsolve .kernel")) return;
    fill(section);
    section.open = true;
    section.scrollIntoView();
  }

  document.addEventListener("click", (event) => {
    const heading = event.target.closest(".ttsolve .overview th");
    const link = event.target.closest(".ttsolve .overview a");
    if (heading) sortBy(heading);
    if (link) unfold(sectionOf(link));
  });
  document.addEventListener("toggle", (event) => event.target.open && fill(event.target), true);
  document.addEventListener("input", (event) => {
    if (event.target.matches(".ttsolve .filter")) filterBy(event.target);
  });
  unfold(document.getElementById(location.hash.slice(1)));
})();
