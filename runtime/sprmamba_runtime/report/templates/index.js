"use strict";
const body = document.querySelector("#cases tbody");
const rows = [...body.rows];
const filter = document.getElementById("filter");
const problems = document.getElementById("problems");

function narrow() {
  const words = filter.value.toLowerCase();
  for (const row of rows) {
    const named = row.cells[0].textContent.toLowerCase().includes(words);
    row.hidden = !named || (problems.checked && row.dataset.status === "done");
  }
}
filter.addEventListener("input", narrow);
problems.addEventListener("input", narrow);

// A column of times sorts by them, longest first; the others restore the order of names.
for (const head of document.querySelectorAll("#cases th")) {
  head.addEventListener("click", () => {
    const seconds = (row) => Number(row.cells[head.cellIndex].dataset.seconds ?? -1);
    const sorted = [...rows].sort((a, b) => seconds(b) - seconds(a));
    body.replaceChildren();
    for (const row of sorted) body.append(row);
  });
}
