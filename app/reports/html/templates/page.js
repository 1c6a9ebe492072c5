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
    const rows = rowsOf(input.closest(".ttsolve"));
    for (const row of rows) {
      const text = row.textContent.toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
      sectionOf(row.querySelector("a")).hidden = row.hidden;
    }
    const shown = rows.filter((row) => !row.hidden).length;
    input.nextElementSibling.value = input.value ? `${shown} of ${rows.length} kernels` : "";
  }

  // A page keeps its filter in its entry of the history. A notebook's history is not ours.
  const pageFilter = () => document.querySelector("body > .ttsolve .filter");

  function rememberFilter() {
    if (pageFilter()) history.replaceState({ filter: pageFilter().value }, "");
  }

  function restoreFilter() {
    if (!pageFilter()) return;
    pageFilter().value = history.state?.filter ?? pageFilter().value;
    filterBy(pageFilter());
  }

  function fill(section) {
    const waiting = section.querySelector(".ttsolve .kernel > noscript");
    if (waiting) waiting.outerHTML = waiting.textContent;
  }

  function unfold(section) {
    if (!section?.matches(".ttsolve .kernel")) return false;
    fill(section);
    section.hidden = false;
    section.open = true;
    return true;
  }

  function followHash() {
    const wanted = location.hash.slice(1);
    const sections = [...document.querySelectorAll("body > .ttsolve .kernel")];
    const named = sections.find((section) => encodeURIComponent(section.dataset.name) === wanted);
    const section = document.getElementById(wanted) ?? named;
    if (unfold(section)) section.scrollIntoView();
  }

  function readOut(event) {
    const mark = event.target.closest?.(".ttsolve .mark");
    if (!mark) return;
    const figures = mark.querySelector("title").textContent.split("\n").filter(Boolean);
    mark.closest("figure").querySelector(".readout").textContent = figures.join(" \u00b7 ");
  }

  function stepThroughMarks(event) {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (!step || event.altKey || event.metaKey || !event.target.matches(".ttsolve .mark")) return;
    const marks = [...event.target.closest(".chart").querySelectorAll(".mark")];
    const next = marks.at((marks.indexOf(event.target) + step) % marks.length);
    for (const mark of marks) mark.tabIndex = mark === next ? 0 : -1;
    next.focus();
    event.preventDefault();
  }

  document.addEventListener("click", (event) => {
    const heading = event.target.closest(".ttsolve .overview th");
    const link = event.target.closest(".ttsolve .overview a");
    if (heading) sortBy(heading);
    // The browser does the scrolling, so that Back returns to where the reader was.
    if (link) unfold(sectionOf(link));
  });
  document.addEventListener("toggle", (event) => event.target.open && fill(event.target), true);
  document.addEventListener("input", (event) => {
    if (!event.target.matches(".ttsolve .filter")) return;
    filterBy(event.target);
    rememberFilter();
  });
  document.addEventListener("focusin", readOut);
  document.addEventListener("mouseover", readOut);
  document.addEventListener("keydown", stepThroughMarks);
  addEventListener("hashchange", () => {
    rememberFilter();
    followHash();
  });
  addEventListener("pageshow", () => {
    restoreFilter();
    followHash();
  });
})();
