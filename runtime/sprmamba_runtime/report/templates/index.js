// An archive's index. Its filter and order are kept in the browser's history, so Back restores them.

const table = document.getElementById("cases");
const headings = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows];
const filter = document.getElementById("filter");
const problems = document.getElementById("problems");
const state = { words: "", onlyProblems: false, column: 0, ascending: true, ...history.state };

function narrow() {
  const words = state.words.trim().toLowerCase();
  for (const row of rows) {
    const isNamed = row.cells[0].textContent.toLowerCase().includes(words);
    row.hidden = !isNamed || (state.onlyProblems && !("problem" in row.dataset));
  }
  const count = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = count < rows.length ? ` · shown: ${count}` : "";
}

// Rows without a value come last in either order.
function sort() {
  const value = (row) => row.cells[state.column].dataset.value;
  const sign = state.ascending ? 1 : -1;
  const valued = rows.filter(value).sort((a, b) => sign * (value(a) - value(b)));
  for (const row of [...valued, ...rows.filter((row) => !value(row))]) table.tBodies[0].append(row);
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[state.column].setAttribute("aria-sort", state.ascending ? "ascending" : "descending");
}

function change(changes, redraw) {
  history.replaceState(Object.assign(state, changes), "");
  redraw();
}

filter.addEventListener("input", () => change({ words: filter.value }, narrow));
problems.addEventListener("change", () => change({ onlyProblems: problems.checked }, narrow));
for (const [column, heading] of headings.entries()) {
  if (!heading.querySelector("button")) continue;
  heading.addEventListener("click", () => {
    const ascending = column === state.column ? !state.ascending : column === 0;
    change({ column, ascending }, sort);
  });
}

if (state.column >= headings.length) state.column = 0; // the page was made again since
filter.value = state.words;
problems.checked = state.onlyProblems;
narrow();
sort();
