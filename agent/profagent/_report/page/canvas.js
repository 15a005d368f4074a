const data = JSON.parse(document.getElementById("data").textContent);
const tip = document.getElementById("tip");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const digits = (value) => String(+value.toPrecision(3));
const time = (ms) => (ms >= 1000 ? digits(ms / 1000) + " s" : ms >= 1 || !ms ? digits(ms) + " ms" : digits(ms * 1000) + " µs");

// Round values that cover low to high in about `wanted` steps.
function ticks(low, high, wanted, least = 0) {
  const rough = (high - low) / wanted || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(least, [1, 2, 5, 10].find((factor) => factor * power >= rough) * power);
  const values = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) values.push(n * step);
  return values;
}

// Calls draw(pen) now and on each resize. The pen remembers what each shape says when the pointer is over it.
function chart(canvas, height, draw) {
  if (!canvas) return null;
  let spots = [];
  const paint = () => {
    const pen = canvas.getContext("2d"), scale = devicePixelRatio, tall = typeof height === "function" ? height() : height;
    canvas.style.height = tall + "px";
    canvas.width = canvas.clientWidth * scale;
    canvas.height = tall * scale;
    pen.scale(scale, scale);
    pen.font = "12px Inter, system-ui, sans-serif";
    pen.textBaseline = "middle";
    spots = [];
    draw({
      pen,
      width: canvas.clientWidth,
      height: tall,
      box(x, y, w, h, fill, says) {
        if (fill) { pen.fillStyle = fill; pen.fillRect(x, y, w, h); }
        if (says) spots.push([x, y, w, h, says]);
      },
      label(words, x, y, align = "left", fill = colour("soft")) {
        pen.fillStyle = fill; pen.textAlign = align; pen.fillText(words, x, y);
      },
      line(points, stroke) {
        pen.strokeStyle = stroke; pen.lineWidth = 1.8; pen.lineJoin = "round";
        pen.beginPath(); points.forEach(([x, y]) => pen.lineTo(x, y)); pen.stroke();
      },
    });
  };
  canvas.addEventListener("pointermove", (event) => {
    const { offsetX: x, offsetY: y } = event;
    const spot = spots.findLast(([left, top, w, h]) => x >= left - 1 && x <= left + w + 1 && y >= top && y <= top + h);
    tip.hidden = !spot;
    if (!spot) return;
    tip.textContent = spot[4]();
    tip.style.left = Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)) + "px";
    tip.style.top = event.clientY + 16 + "px";
  });
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  addEventListener("resize", paint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
  paint();
  return paint;
}
