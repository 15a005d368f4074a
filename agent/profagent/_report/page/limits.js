// A roofline: memory limits an operator with few FLOPs per byte, and compute limits the others.
chart(byId("roofline"), 250, (c) => {
  const { peak_flops_per_s: flops, peak_bytes_per_s: bytes, operators } = data.limits, ridge = flops / bytes, GUTTER = 92;
  const dots = operators.filter((each) => each.flops_per_s && each.bound).map((each) => ({ ...each, perByte: each.flops_per_s / each.bytes_per_s }));
  const logScale = (values, from, to) => {
    const low = Math.floor(Math.log10(Math.min(...values) / 1.5)), high = Math.log10(2 * largest(values));
    const place = (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low);
    return [place, ticks(low, high, 6, 1).map((power) => 10 ** power), 10 ** low, 10 ** high];
  };
  const [x, across, left, right] = logScale([ridge / 3, ridge * 3, ...dots.map((dot) => dot.perByte)], GUTTER, c.width - 8);
  const [y, up] = logScale([flops, left * bytes * 1.5, ...dots.map((dot) => dot.flops_per_s)], c.height - 40, 6);
  for (const value of up) {
    c.box(GUTTER, y(value), c.width, 1, colour("rule"));
    c.label(scaled(value, "FLOP/s"), GUTTER - 8, y(value), "right");
  }
  for (const value of across) c.label(digits(value), x(value), c.height - 28, "center");
  c.label("FLOPs per byte", (GUTTER + c.width) / 2, c.height - 10, "center");
  c.line([[x(left), y(left * bytes)], [x(ridge), y(flops)], [x(right), y(flops)]], colour("soft"));
  const labelled = [];
  for (const dot of dots) {
    const across = x(dot.perByte), down = y(dot.flops_per_s), radius = 4 + 7 * Math.sqrt(dot.ms / dots[0].ms);
    Object.assign(c.pen, { fillStyle: colour(dot.bound === "compute" ? "compute" : "loader"), strokeStyle: colour("card") });
    c.pen.beginPath(); c.pen.arc(across, down, radius, 0, 2 * Math.PI); c.pen.fill(); c.pen.stroke();
    c.box(across - radius, down - radius, 2 * radius, 2 * radius, null, () => `${dot.name}\n${scaled(dot.flops_per_s, "FLOP/s")} in ${dot.format}, ${percent(dot.share_of_peak)} of its limit`);
    const wide = c.pen.measureText(dot.name).width, isCrowded = labelled.some(([a, b, w]) => Math.abs(a - across) < (w + wide) / 2 + 6 && Math.abs(b - down) < 26);
    if (!isCrowded) labelled.push([across, down, wide, dot.name, radius]);
  }
  for (const [across, down, , name, radius] of labelled) c.label(name, across, down + radius + 9, "center", colour("ink"));
});
