// The interactive maps. Users' names only ever become textContent.
"use strict";

const atlas = JSON.parse(document.getElementById("atlas").textContent);
const [tip, find, unseen] = ["tip", "find", "unseen"].map((id) => document.getElementById(id));
const MARGIN = 0.04, REACH = 12;
const SHAPES = [[24, 0], [4, 1 / 8], [3, 3 / 4], [4, 0], [3, 1 / 4], [3, 1 / 2], [3, 0]]; // corners, and the turn of the first
let onlyClass = null;

function trace(context, number, x, y, radius) {
  const [corners, turn] = SHAPES[Math.max(number, 0) % SHAPES.length];
  context.beginPath();
  for (let corner = 0; corner < corners; corner++) {
    const angle = 2 * Math.PI * (corner / corners + turn), reach = radius * (1 + 3 / corners ** 2);
    context.lineTo(x + reach * Math.cos(angle), y + reach * Math.sin(angle));
  }
}

function describe(sample, cluster) {
  const [label, predicted] = [atlas.labels[sample], atlas.predicted[sample]].map((number) => atlas.classes[number]);
  return [
    atlas.names[sample] + (cluster === undefined ? "" : `, cluster ${cluster}`),
    `Label: ${label ?? "none"}`,
    `Predicted: ${predicted === undefined ? "nothing" : `${predicted} (p = ${atlas.confidence[sample].toFixed(2)})`}`,
    atlas.groups[sample] && `Group: ${atlas.groups[sample]}`,
    atlas.roles[sample] && `Role for the mapping network: ${atlas.roles[sample]}`,
  ].filter(Boolean).join("\n");
}

class Plot {
  constructor(map) {
    this.map = map;
    this.canvas = document.getElementById(`map-${map.name}`);
    this.canvas.hidden = false;
    this.context = this.canvas.getContext("2d", { willReadFrequently: true });
    // Faint dots go first. The rest are mixed, so that the last class does not bury the others.
    const rank = (dot) => (this.isFaint(dot) ? 0 : 1) + ((dot * 0.618034) % 1);
    this.order = [...map.points.keys()].sort((a, b) => rank(a) - rank(b));
    this.frame(map.points);
    this.canvas.onpointerdown = (event) => {
      this.corner = event.pointerType === "touch" ? null : [event.offsetX, event.offsetY];
      this.point(event);
    };
    this.canvas.onpointermove = (event) => this.point(event);
    this.canvas.onpointerup = (event) => this.zoom(event);
    this.canvas.onpointerleave = (event) => {
      this.corner = null;
      if (event.pointerType !== "touch") highlight(null);
    };
    this.canvas.ondblclick = () => { this.frame(map.points); this.draw(); };
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  isFaint(dot) {
    return this.map.fades && atlas.seen[this.map.samples[dot]];
  }

  frame(points) {
    const limits = [0, 1].map((axis) => points.reduce(
      ([low, high], point) => [Math.min(low, point[axis]), Math.max(high, point[axis])], [Infinity, -Infinity]));
    this.middle = limits.map(([low, high]) => (low + high) / 2);
    this.span = Math.max(1, ...limits.map(([low, high]) => high - low)) / (1 - 2 * MARGIN);
  }

  place(dot) {
    const [x, y] = this.map.points[dot];
    return [(0.5 + (x - this.middle[0]) / this.span) * this.side, (0.5 - (y - this.middle[1]) / this.span) * this.side];
  }

  draw() {
    const { canvas, context, map } = this, wanted = find.value.toLowerCase();
    if (!canvas.clientWidth) return;
    this.side = canvas.clientWidth;
    canvas.width = canvas.height = Math.round(this.side * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    this.shown = this.order.filter((dot) => {
      const sample = map.samples[dot];
      return (onlyClass === null || atlas.shown[sample] === onlyClass)
        && !(unseen?.checked && atlas.seen[sample])
        && [atlas.names[sample], atlas.groups[sample] ?? ""].some((name) => name.toLowerCase().includes(wanted))
        && this.place(dot).every((along) => along >= 0 && along <= this.side);
    });
    this.radius = Math.min(3.5, Math.max(1, 0.24 * this.side / Math.sqrt(this.shown.length)));
    for (const dot of this.shown) {
      const number = atlas.shown[map.samples[dot]];
      context.globalAlpha = this.isFaint(dot) ? 0.28 : 0.9;
      context.fillStyle = atlas.colours[number] ?? "#bbbbbb";
      trace(context, number, ...this.place(dot), this.radius);
      context.fill();
    }
    context.globalAlpha = 1;
    if (map.rings) this.ring(this.shown.filter((dot) => atlas.wrong[map.samples[dot]]), this.radius / 4);
    this.picture = context.getImageData(0, 0, canvas.width, canvas.height);
  }

  ring(dots, width) {
    this.context.lineWidth = width;
    for (const dot of dots) {
      trace(this.context, 0, ...this.place(dot), 1.6 * this.radius + width);
      this.context.stroke();
    }
  }

  mark(sample) {
    if (!this.picture) return;
    this.context.putImageData(this.picture, 0, 0);
    this.ring(this.shown.filter((dot) => this.map.samples[dot] === sample), 2);
  }

  point(event) {
    let nearest = null, reach = REACH;
    for (const dot of this.shown) {
      const [x, y] = this.place(dot), distance = Math.hypot(x - event.offsetX, y - event.offsetY);
      if (distance <= reach) [nearest, reach] = [dot, distance];
    }
    highlight(this.map.samples[nearest] ?? null);
    if (this.corner) {
      this.context.lineWidth = 1;
      this.context.strokeRect(...this.corner, event.offsetX - this.corner[0], event.offsetY - this.corner[1]);
    }
    if (nearest === null) return;
    tip.textContent = describe(this.map.samples[nearest], this.map.clusters?.[nearest]);
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${event.clientY + (event.clientY > innerHeight / 2 ? -14 - tip.offsetHeight : 18)}px`;
  }

  zoom(event) {
    const corners = [this.corner, [event.offsetX, event.offsetY]];
    this.corner = null;
    if (!corners[0] || Math.hypot(...corners[0].map((along, axis) => along - corners[1][axis])) < REACH) return;
    this.frame(corners.map(([x, y]) => [
      this.middle[0] + (x / this.side - 0.5) * this.span, this.middle[1] - (y / this.side - 0.5) * this.span]));
    this.draw();
  }
}

const plots = atlas.maps.map((map) => new Plot(map));

// Pointing at one dot rings its sample on every map.
function highlight(sample) {
  tip.hidden = sample === null;
  plots.forEach((plot) => plot.mark(sample));
}

function redraw() {
  plots.forEach((plot) => plot.draw());
}

const buttons = atlas.classes.map((name, number) => {
  const [button, swatch, text] = ["button", "canvas", "bdi"].map((tag) => document.createElement(tag));
  const context = Object.assign(swatch, { width: 36, height: 36 }).getContext("2d");
  context.fillStyle = atlas.colours[number];
  trace(context, number, 18, 18, 14);
  context.fill();
  text.textContent = name;
  button.append(swatch, text);
  button.onclick = () => {
    onlyClass = onlyClass === number ? null : number;
    buttons.forEach((other, place) => other.setAttribute("aria-pressed", place === onlyClass));
    redraw();
  };
  return button;
});
document.getElementById("legend").append(...buttons);
Object.assign(document.getElementById("controls"), { hidden: false, oninput: redraw });
redraw();

// MLflow shows the report in a frame that may not follow links, even within the page.
for (const link of document.querySelectorAll('a[href^="#"]'))
  link.onclick = () => document.getElementById(link.hash.slice(1))?.scrollIntoView();
