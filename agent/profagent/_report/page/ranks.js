// Where each rank's step goes, and its own work step by step.
const ranks = data.ranks, few = ranks.length <= 16, blamed = new Set(data.blamed);
const total = (each) => each.split.reduce((a, b) => a + b);
const parts = (each) => () =>
  [rankName(each), ...data.parts.flatMap((part, n) => (each.split[n] ? [`${part}: ${time(each.split[n])}, ${percent(each.split[n] / total(each))}`] : []))].join("\n");

function rankRowLabel(c, each, y) {
  c.label(`rank ${each.rank}`, LEFT - 8, y, "right", colour(blamed.has(each.rank) ? "bad" : "soft"));
}

// With many ranks each is a column, and a mark under it keeps a late one visible at less than a pixel's width.
function rankColumns(c, drawColumn) {
  const wide = (c.width - LEFT) / ranks.length, left = (n) => LEFT + n * wide;
  const order = [...ranks.keys()].sort((a, b) => blamed.has(ranks[a].rank) - blamed.has(ranks[b].rank));
  for (const n of order) {
    const late = blamed.has(ranks[n].rank), x = Math.floor(left(n));
    drawColumn(ranks[n], x, Math.max(late ? 3 : 1, Math.floor(left(n + 1)) - x - (wide > 6)));
    if (late) c.label("▲", left(n) + wide / 2, c.height - BELOW + 6, "center", colour("bad"));
  }
  for (const n of ticks(0, ranks.length - 1, c.width / 110, 1)) {
    c.label((n ? "" : "rank ") + ranks[n].rank, Math.min(left(n) + wide / 2, c.width - 14), c.height - 6, "center");
  }
}

const rowHeight = ranks.length <= 8 ? 28 : 20;
chart(byId("breakdown"), few ? ranks.length * rowHeight + BELOW : 210, (c) => {
  const high = largest(ranks.map(total)), fills = data.parts.map(colour);
  if (!few) {
    const y = valueAxis(c, high, time);
    return rankColumns(c, (each, x, wide) => {
      let below = 0;
      each.split.forEach((ms, n) => { c.box(x, y(below + ms), wide, y(below) - y(below + ms), fills[n], parts(each)); below += ms; });
    });
  }
  const x = (ms) => LEFT + ((c.width - LEFT - 22) * ms) / high;
  ranks.forEach((each, row) => {
    let before = 0;
    rankRowLabel(c, each, (row + 0.5) * rowHeight - 2);
    each.split.forEach((ms, n) => { c.box(x(before), row * rowHeight, x(before + ms) - x(before), rowHeight - 4, fills[n], parts(each)); before += ms; });
  });
  for (const ms of ticks(0, high, c.width / 110)) c.label(time(ms), x(ms), c.height - 8, "center");
});

const steps = [...new Set(ranks.flatMap((each) => Object.keys(each.work)))].sort((a, b) => a - b).slice(0, 50);
const stepHeight = Math.min(26, Math.max(6, 200 / steps.length));
chart(byId("heat"), (few ? ranks.length * rowHeight : steps.length * stepHeight) + BELOW + (few ? 0 : 4), (c) => {
  const high = largest(ranks.flatMap((each) => Object.values(each.work))) || 1;
  const [usual, late, ink] = ["compute", "bad", "ink"].map(colour); // Red is only for a rank that the verdict names.
  const cell = (each, step, ...place) => {
    if (!(step in each.work)) return;
    c.pen.globalAlpha = 0.06 + (0.54 * each.work[step]) / high;
    c.box(...place, blamed.has(each.rank) ? late : usual, () => `${rankName(each)}, step ${step}\n${time(each.work[step])}`);
    c.pen.globalAlpha = 1;
  };
  if (!few) {
    steps.forEach((step, n) => n % Math.ceil(14 / stepHeight) || c.label(`step ${step}`, LEFT - 8, (n + 0.5) * stepHeight, "right"));
    return rankColumns(c, (each, x, wide) => steps.forEach((step, n) => cell(each, step, x, n * stepHeight, wide, stepHeight - 1)));
  }
  const wide = (c.width - LEFT) / steps.length;
  ranks.forEach((each, row) => {
    rankRowLabel(c, each, (row + 0.5) * rowHeight - 2);
    steps.forEach((step, n) => {
      cell(each, step, LEFT + n * wide, row * rowHeight, wide - 2, rowHeight - 4);
      if (wide > 60 && step in each.work) {
        c.label(time(each.work[step]), LEFT + (n + 0.5) * wide, (row + 0.5) * rowHeight - 2, "center", ink);
      }
    });
  });
  steps.forEach((step, n) => n % Math.ceil(60 / wide) || c.label(`step ${step}`, LEFT + (n + 0.5) * wide, c.height - 8, "center"));
});
