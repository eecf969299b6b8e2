const LONG = 12;
const make = (name, properties) => Object.assign(document.createElement(name), properties);
const valueOf = (cell) => cell.dataset.value ?? cell.firstChild?.textContent.trim() ?? "";

function sortBy(table, header) {
  const sign = header.ariaSort === "descending" ? 1 : -1;
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...table.tBodies[0].rows].sort((one, other) => {
    const [a, b] = [one, other].map((row) => valueOf(row.cells[header.cellIndex]));
    if (a === "" || b === "") return (a === "") - (b === "");
    return sign * (isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  });
  rows.forEach((row, place) => row.classList.toggle("more", place >= table.dataset.first));
  table.tBodies[0].append(...rows);
}

function addFolding(table, count) {
  const button = make("button");
  const fold = (isFolded) => {
    table.classList.toggle("folded", isFolded);
    button.textContent = isFolded ? `Show all ${count} rows` : `Show the first ${table.dataset.first}`;
    button.ariaExpanded = !isFolded;
  };
  button.onclick = () => fold(!table.classList.contains("folded"));
  table.nextElementSibling.prepend(button);
  fold(true);
}

function addFilter(table, count) {
  const [input, status] = [make("input", { type: "search", placeholder: `Filter ${count} rows` }), make("output")];
  input.ariaLabel = `Filter the rows of ${table.dataset.name}`;
  input.oninput = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    let shown = 0;
    for (const row of table.tBodies[0].rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => text.includes(word));
      shown += !row.hidden;
    }
    table.classList.toggle("filtered", words.length > 0);
    status.value = words.length ? `${shown} of ${count} rows` : "";
  };
  const line = make("p", { className: "filter" });
  line.append(input, status);
  table.before(line);
}

for (const table of document.querySelectorAll("table")) {
  const count = table.tBodies[0].rows.length;
  for (const header of count > 2 ? table.tHead.rows[0].cells : []) {
    const ariaLabel = `Sort by ${header.textContent}`;
    header.append(make("button", { className: "sort", ariaLabel, onclick: () => sortBy(table, header) }));
  }
  if (count > table.dataset.first) addFolding(table, count);
  if (count > LONG) addFilter(table, count);
}

for (const link of document.querySelectorAll('a[download$=".gz"]')) {
  link.onclick = async (event) => {
    event.preventDefault();
    const packed = Uint8Array.from(atob(link.href.split(",")[1]), (letter) => letter.charCodeAt(0));
    const csv = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
    const file = new Blob([await csv.blob()], { type: "text/csv" });
    make("a", { href: URL.createObjectURL(file), download: link.download.slice(0, -3) }).click();
  };
}

function openTarget() {
  document.querySelector("details:target")?.setAttribute("open", "");
}
addEventListener("hashchange", openTarget);
openTarget();

function unfoldAll() {
  for (const details of document.querySelectorAll("details")) details.open = true;
  for (const button of document.querySelectorAll(".folded + .tools button")) button.click();
}
if (document.querySelector("details, .folded")) {
  const button = make("button", { className: "unfold quiet", textContent: "Unfold everything", onclick: unfoldAll });
  document.querySelector("header").append(button);
}

// Paper cannot be touched, so it ends with the meanings of the words that are printed.
const meanings = document.querySelectorAll("[popover]");
addEventListener("beforeprint", () => {
  const words = [...document.querySelectorAll(".term")];
  const printed = words.filter((word) => !word.closest("details:not([open]), .folded:not(.filtered) .more"));
  const needed = new Set(printed.map((word) => word.popoverTargetElement));
  for (const meaning of meanings) meaning.hidden = !needed.has(meaning);
});
addEventListener("afterprint", () => meanings.forEach((meaning) => (meaning.hidden = false)));
