const LEFT = 62, BELOW = 22;
const ranks = data.ranks, few = ranks.length <= 16, blamed = new Set(data.blamed);
const rankName = (each) => `rank ${each.rank}` + (each.host ? ` on ${each.host}` : "");
const total = (each) => each.split.reduce((a, b) => a + b);
const parts = (each) => () =>
  [rankName(each), ...data.parts.flatMap((part, n) => (each.split[n] ? [`${part}: ${time(each.split[n])}`] : []))].join("\n");

function valueAxis(c, high, format) {
  const y = (value) => 8 + (c.height - BELOW - 8) * (1 - Math.min(value, high) / high);
  for (const value of ticks(0, high, 4)) {
    c.box(LEFT, y(value), c.width, 1, colour("rule"));
    c.label(format(value), LEFT - 8, y(value), "right");
  }
  return y;
}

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
chart(document.getElementById("breakdown"), few ? ranks.length * rowHeight + BELOW : 210, (c) => {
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

function heat(share) {
  const [from, to, at] = share < 0.5 ? [[253, 243, 227], [238, 155, 51], share * 2] : [[238, 155, 51], [163, 39, 28], share * 2 - 1];
  return `rgb(${from.map((value, n) => value + (to[n] - value) * at)})`;
}

const steps = [...new Set(ranks.flatMap((each) => Object.keys(each.work)))].sort((a, b) => a - b).slice(0, 50);
const stepHeight = Math.min(26, Math.max(6, 200 / steps.length));
chart(document.getElementById("heat"), (few ? ranks.length * rowHeight : steps.length * stepHeight) + BELOW + (few ? 0 : 4), (c) => {
  const high = largest(ranks.flatMap((each) => Object.values(each.work))) || 1;
  const cell = (each, step, ...place) =>
    step in each.work && c.box(...place, heat(each.work[step] / high), () => `${rankName(each)}, step ${step}\n${time(each.work[step])}`);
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
        c.label(time(each.work[step]), LEFT + (n + 0.5) * wide, (row + 0.5) * rowHeight - 2, "center", each.work[step] > 0.7 * high ? "#fff" : "#1b2230");
      }
    });
  });
  steps.forEach((step, n) => n % Math.ceil(60 / wide) || c.label(`step ${step}`, LEFT + (n + 0.5) * wide, c.height - 8, "center"));
});

chart(document.getElementById("pace"), 170, (c) => {
  const points = data.pace, first = points[0][0], last = points.at(-1)[0];
  const sorted = points.map((point) => point[1]).sort((a, b) => a - b);
  const high = 1.1 * Math.min(sorted.at(-1), 6 * sorted[Math.floor(0.9 * (sorted.length - 1))]) || 1; // One long pause must not flatten the rest.
  const x = (step) => LEFT + ((c.width - LEFT - 12) * (step - first + 0.5)) / (last - first + 1);
  for (const [name, from, length] of data.windows) {
    const left = Math.max(LEFT, x(from - 0.5));
    c.box(left, 4, Math.max(2, x(from + length - 0.5) - left), c.height - BELOW - 4, colour("window"), () => `window ${name}`);
  }
  const y = valueAxis(c, high, time);
  for (const step of ticks(first, last, c.width / 110, 1)) c.label(step, x(step), c.height - 8, "center");
  c.line(points.map(([step, , loader]) => [x(step), y(loader)]), colour("loader"));
  c.line(points.map(([step, wall]) => [x(step), y(wall)]), colour("compute"));
  const wide = (c.width - LEFT) / points.length;
  for (const [step, wall, loader] of points) {
    c.box(x(step) - wide / 2, 0, wide, c.height, null, () => `step ${step}: ${time(wall)}\nloader: ${time(loader)}`);
  }
});

const perNode = (read) => data.nodes.map((node) => node.points.map((point) => [point[0], read(point)]));
const perGpu = (read) => data.nodes.flatMap((node) => node.gpus.map((_, n) => node.points.map((point) => [point[0], point[5][n] && read(point[5][n])])));
const scaled = (value, by) => (value === null ? null : value / by);
const measures = {
  "GPU use, %": perGpu((gpu) => gpu[0]),
  "GPU memory, GB": perGpu((gpu) => scaled(gpu[1], 1e9)),
  "GPU power, W": perGpu((gpu) => gpu[2]),
  "GPU throttled (1 is yes)": perGpu((gpu) => +Boolean(gpu[3])),
  "CPU cores in use": perNode((point) => point[1]),
  "Host memory, GB": perNode((point) => point[2] / 1e9),
  "Reading, MB/s": perNode((point) => point[3] / 1e6),
  "Writing, MB/s": perNode((point) => point[4] / 1e6),
};
const panels = Object.entries(measures).flatMap(([title, all]) => {
  const lines = all.map((line) => line.filter((point) => typeof point[1] === "number")).filter((line) => line.length > 1);
  if (!lines.length) return [];
  const figure = document.createElement("figure"), canvas = document.createElement("canvas");
  figure.append(title, canvas);
  document.getElementById("hardware").append(figure);
  return [[canvas, lines]];
});
for (const [canvas, lines] of panels) {
  chart(canvas, 110, (c) => {
    const begin = Math.min(...lines.map((line) => line[0][0])), length = largest(lines.map((line) => line.at(-1)[0])) - begin || 1;
    const y = valueAxis(c, 1.05 * largest(lines.flat().map((point) => point[1])) || 1, digits);
    const x = (seconds) => LEFT + ((c.width - LEFT - 16) * seconds) / length;
    const [unit, name] = length > 7200 ? [3600, "h"] : length > 240 ? [60, "min"] : [1, "s"];
    for (const at of ticks(0, length / unit, 4)) c.label(`${digits(at)} ${name}`, x(at * unit), c.height - 8, "center");
    lines.forEach((line, n) => c.line(line.map(([at, value]) => [x(at - begin), y(value)]), colour(data.parts[n % 5])));
  });
}
