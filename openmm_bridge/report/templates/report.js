"use strict";
const { clips, axes, view, timeUnit, molecule } = JSON.parse(document.getElementById("player").textContent);
const [menu, button, slider, readout, trace, stage] = ["clip", "play", "frame", "readout", "trace", "molecule"].map(
  (id) => document.getElementById(id),
);
const COLOURS = { H: "#ffffff", C: "#66727f", N: "#3b6fd4", O: "#e03e36", S: "#e6c229", P: "#f08c00" };
let clip, reach, timer = null, yaw = 0, pitch = 0;

function blank(canvas) {
  const pen = canvas.getContext("2d");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.lineCap = pen.lineJoin = "round";
  return pen;
}

function line(pen, from, to, colour, width) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).beginPath();
  pen.moveTo(from[0], from[1]);
  pen.lineTo(to[0], to[1]);
  pen.stroke();
}

function disc(pen, [x, y], radius, colour) {
  Object.assign(pen, { fillStyle: colour, strokeStyle: "#1c2733", lineWidth: 2 }).beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
  pen.stroke();
}

function drawMolecule(frame) {
  const pen = blank(stage), scale = stage.height / 2 / (reach + 40);
  const points = clip.positions[frame].map(([x, y, z]) => {
    [x, z] = [x * Math.cos(yaw) + z * Math.sin(yaw), z * Math.cos(yaw) - x * Math.sin(yaw)];
    [y, z] = [y * Math.cos(pitch) - z * Math.sin(pitch), z * Math.cos(pitch) + y * Math.sin(pitch)];
    return [stage.width / 2 + scale * x, stage.height / 2 - scale * y, z];
  });
  // Far things first. A bond goes just behind its farther atom.
  const atoms = molecule.elements.map((element, n) => [
    points[n][2],
    () => disc(pen, points[n], scale * (element === "H" ? 20 : 33), COLOURS[element] ?? "#3aa981"),
  ]);
  const bonds = molecule.bonds.map(([a, b]) => [
    Math.min(points[a][2], points[b][2]) - 0.1,
    () => line(pen, points[a], points[b], "#a9b3bd", scale * 16),
  ]);
  for (const [, paint] of [...atoms, ...bonds].sort((a, b) => a[0] - b[0])) paint();
}

function series(axis, values, first, last) {
  const low = axis.period ? -axis.period / 2 : Math.min(...values);
  const high = axis.period ? axis.period / 2 : Math.max(...values);
  return {
    label: axis.unit ? `${axis.name} (${axis.unit})` : axis.name,
    ends: [low, high].map((end) => String(Number(end.toPrecision(3)))),
    pixels: values.map((value) => first + ((last - first) * (value - low)) / (high - low || 1)),
    wraps: (n) => axis.period > 0 && Math.abs(values[n] - values[n - 1]) > axis.period / 2,
  };
}

function drawTrace(frame) {
  const pen = blank(trace), left = 120, right = trace.width - 50, top = 40, bottom = trace.height - 80;
  const shown = view.map((column) => [axes[column], clip.values.map((row) => row[column])]);
  if (shown.length < 2) shown.unshift([{ name: "Time", unit: timeUnit }, clip.time]);
  const x = series(...shown[0], left, right), y = series(...shown[1], bottom, top);
  const at = (n) => [x.pixels[n], y.pixels[n]];
  line(pen, [left, top], [left, bottom], "#a9b3bd", 2);
  line(pen, [left, bottom], [right, bottom], "#a9b3bd", 2);
  Object.assign(pen, { fillStyle: "#5d6a77", font: "24px system-ui, sans-serif", textAlign: "center" });
  [[x.ends[0], left], [x.label, (left + right) / 2], [x.ends[1], right]].forEach(([text, place]) =>
    pen.fillText(text, place, bottom + 42));
  [[y.ends[0], bottom], [y.ends[1], top + 16]].forEach(([text, place]) => pen.fillText(text, left - 50, place));
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(y.label, -(top + bottom) / 2, left - 42);
  pen.restore();
  for (let n = clip.time.length - 1; n > 0; n--) {
    if (!x.wraps(n) && !y.wraps(n)) line(pen, at(n - 1), at(n), n <= frame ? "#e8590c" : "#c5cdd5", 4);
  }
  disc(pen, at(frame), 10, "#e8590c");
}

function draw() {
  const frame = Number(slider.value);
  if (molecule) drawMolecule(frame);
  drawTrace(frame);
  const values = axes.map(({ name, unit }, column) => {
    const value = clip.values[frame][column];
    return `${name} = ${unit === "°" ? `${Math.round(value)}°` : `${value} ${unit}`}`;
  });
  readout.textContent = [`t = ${clip.time[frame]} ${timeUnit}`, ...values].join(" · ");
}

function play(on) {
  clearInterval(timer);
  button.textContent = on ? "Pause" : "Play";
  const advance = () => {
    slider.value = (Number(slider.value) + 1) % clip.time.length;
    draw();
  };
  timer = on ? setInterval(advance, Math.max(30, Math.min(150, 4000 / clip.time.length))) : null;
}

function choose() {
  clip = clips[menu.selectedIndex];
  if (molecule) reach = clip.positions.flat().reduce((most, point) => Math.max(most, Math.hypot(...point)), 1);
  Object.assign(slider, { max: clip.time.length - 1, value: 0 });
  play(timer !== null);
  draw();
}

for (const { name } of clips) menu.add(new Option(name));
menu.onchange = choose;
button.onclick = () => play(timer === null);
slider.oninput = () => {
  play(false);
  draw();
};
stage?.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  yaw += event.movementX / 100;
  pitch += event.movementY / 100;
  draw();
});
choose();
