const strip = document.getElementById("timeline");
if (strip) {
  const GUTTER = 150, ROW = 18, AXIS = 24;
  const picker = document.getElementById("timeline-rank");
  let shown, tops, from, to;
  const choose = () => {
    shown = data.timelines[picker.selectedIndex];
    const depths = shown.lanes.map(() => 1);
    for (const [lane, depth] of shown.spans) depths[lane] = Math.max(depths[lane], depth + 1);
    tops = depths.reduce((all, depth) => [...all, all.at(-1) + depth * ROW + 8], [AXIS]);
    [from, to] = [0, shown.ms || 1];
  };
  choose();
  const paint = chart(strip, () => tops.at(-1), (c) => {
    const x = (ms) => GUTTER + ((c.width - GUTTER) * (ms - from)) / (to - from);
    const fills = Object.fromEntries(data.parts.map((part) => [part, colour(part)]));
    for (const ms of ticks(from, to, c.width / 140)) {
      c.box(x(ms), AXIS - 6, 1, c.height, colour("rule"));
      c.label(`${+ms.toFixed(4)} ms`, x(ms), 8, x(ms) > c.width - 40 ? "right" : "center");
    }
    shown.lanes.forEach((name, n) => c.label(name.slice(0, 22), 0, tops[n] + ROW / 2));
    for (const [lane, depth, start, length, name, part] of shown.spans) {
      if (start + length < from || start > to) continue;
      const left = Math.max(GUTTER, x(start)), wide = Math.max(0.6, Math.min(c.width, x(start + length)) - left - 0.5);
      const top = tops[lane] + depth * ROW, letters = Math.floor((wide - 8) / 6.8);
      c.box(left, top, wide, ROW - 2, fills[part], () => `${shown.names[name]}\n${time(length)}`);
      if (letters > 3) c.label(shown.names[name].slice(0, letters), left + 4, top + ROW / 2 - 1, "left", "#10151d");
    }
    strip.dataset.shownMs = to - from;
  });
  const show = (start, length) => {
    length = Math.min(shown.ms, Math.max(length, 0.002));
    from = Math.max(0, Math.min(start, shown.ms - length));
    to = from + length;
    paint();
  };
  const zoom = (factor, at = 0.5) => show(from + (to - from) * at * (1 - factor), (to - from) * factor);
  const under = (event) => Math.max(0, (event.offsetX - GUTTER) / (strip.clientWidth - GUTTER));
  picker.addEventListener("change", () => { choose(); paint(); });
  document.getElementById("zoom-in").addEventListener("click", () => zoom(0.5));
  document.getElementById("zoom-out").addEventListener("click", () => zoom(2));
  document.getElementById("zoom-reset").addEventListener("click", () => show(0, shown.ms));
  strip.addEventListener("dblclick", (event) => zoom(0.33, under(event)));
  strip.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // A plain wheel scrolls the page.
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, under(event));
  }, { passive: false });
  strip.addEventListener("pointermove", (event) => {
    if (event.buttons) show(from - ((to - from) * event.movementX) / (strip.clientWidth - GUTTER), to - from);
  });
}
