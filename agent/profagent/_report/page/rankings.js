// A table shows its first rows, or those that match the search. "Other" sums the rest, so the total always adds up.
const FIRST_ROWS = 12;
const revealers = new Map();
for (const ranking of document.querySelectorAll(".ranking")) {
  const body = ranking.querySelector("tbody"), search = ranking.querySelector("input");
  const other = ranking.querySelector(".other"), more = other.querySelector("button");
  const figures = (row) => [...row.cells].map((cell) => +cell.dataset.value);
  const beyondThePage = figures(other);
  const formats = [null, (calls) => (calls < 99.5 ? digits(calls) : Math.round(calls).toLocaleString("en")), time, percent, () => "–", time];
  let most = FIRST_ROWS;
  const update = () => {
    const wanted = search.value.toLowerCase(), sums = [...beyondThePage];
    let shown = 0;
    for (const row of body.rows) {
      row.hidden = !row.querySelector("summary").textContent.toLowerCase().includes(wanted) || (!wanted && shown >= most);
      if (row.hidden) figures(row).forEach((value, n) => (sums[n] += value));
      else shown++;
    }
    other.hidden = shown === +ranking.dataset.rows;
    other.querySelector("span").textContent = count(ranking.dataset.rows - shown, "other");
    more.hidden = Boolean(wanted) || shown === body.rows.length;
    sums.forEach((sum, n) => {
      if (n) other.cells[n].textContent = sum ? formats[n](sum) : "–";
      if (n) other.cells[n].dataset.value = sum;
    });
  };
  search.addEventListener("input", update);
  ranking.querySelector("thead").addEventListener("click", update); // After the header's own listener has sorted.
  more.addEventListener("click", () => { most = Infinity; update(); });
  revealers.set(ranking, (row) => {
    search.value = "";
    most = Math.max(most, row.sectionRowIndex + 1);
    update();
    row.querySelector("details").open = true;
  });
  update();
}
for (const link of document.querySelectorAll(".ranking a[href]")) {
  link.addEventListener("click", () => {
    const row = document.querySelector(link.hash);
    revealers.get(row.closest(".ranking"))(row);
  });
}

for (const section of document.querySelectorAll("[data-link]")) {
  add(document.querySelector("nav"), "a", section.dataset.link).href = "#" + section.id;
}
