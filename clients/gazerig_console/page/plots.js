// Gaze over the screens and over time, the seat, and the head.

import { $, clamp, signed } from "./dom.js";
import { Pen } from "./pen.js";

const TRAIL_S = 1;
const LEAST_GAP_MM = 20;
const SEAT_REACH = 3; // The guide shows this many times the seat's tolerance.
const DIALS = [
  ["Yaw", "yaw_deg", -1, "left", "right"],
  ["Pitch", "pitch_deg", 1, "down", "up"],
  ["Roll", "roll_deg", -1, "left", "right"],
];
const DIAL_REACH_DEG = 60;

// Side by side and to scale, in the order in which the subject sees them.
function layOut(pen, rig) {
  const azimuth = ({ centre_mm }) => Math.atan2(centre_mm[0] - rig.subject_mm[0], rig.subject_mm[2] - centre_mm[2]);
  const screens = [...rig.screens].sort((a, b) => azimuth(a) - azimuth(b));
  const after_mm = screens.map(({ centre_mm, size_mm }, place) => {
    const next = screens[place + 1];
    if (!next) return 0;
    const apart_mm = Math.hypot(...centre_mm.map((mm, axis) => mm - next.centre_mm[axis]));
    return Math.max(LEAST_GAP_MM, apart_mm - (size_mm[0] + next.size_mm[0]) / 2);
  });
  const wide_mm = screens.reduce((sum, screen, place) => sum + screen.size_mm[0] + after_mm[place], 0);
  const high_mm = Math.max(...screens.map((screen) => screen.size_mm[1]));
  const scale = Math.min((pen.width - 2) / wide_mm, (pen.height - 2) / high_mm);
  let x = (pen.width - scale * wide_mm) / 2;
  return new Map(screens.map((screen, place) => {
    const [width, height] = screen.size_mm.map((mm) => mm * scale);
    const pane = { screen, x, y: (pen.height - height) / 2, width, height };
    x += width + scale * after_mm[place];
    return [screen.name, pane];
  }));
}

// Returns where the calibration's points were drawn, so that a click can redo one.
export function drawScreens(rig, { now_s, gaze, stimulus, overview }, trace) {
  const pen = new Pen($("#screens"));
  const panes = layOut(pen, rig);
  const at = (point) => {
    const pane = point && panes.get(point.screen);
    if (!pane) return null;
    const [width_px, height_px] = pane.screen.size_px;
    return [pane.x + (pane.width * point.x_px) / width_px, pane.y + (pane.height * point.y_px) / height_px];
  };
  const names = [...panes.keys()];
  const classified = { left: names[0], right: names.at(-1) }[gaze?.side];
  for (const [name, { x, y, width, height }] of panes) {
    const stroke = name === classified ? "gaze" : gaze?.point?.screen === name ? "dim" : "line";
    pen.box(x, y, width, height, { fill: "well", stroke, radius: 3 });
    pen.line([[x + width / 2, y], [x + width / 2, y + height], null, [x, y + height / 2], [x + width, y + height / 2]], { stroke: "panel" });
    pen.text(name, x + width / 2, y + height - 9, { align: "center" });
  }
  const idle = !stimulus || stimulus.phase === "idle";
  const outcome = idle ? latest(overview.calibrations) : null;
  const places = (outcome?.points ?? []).map(({ target, error_deg }) => {
    const place = at(target);
    const fill = error_deg == null || error_deg > 1 ? "warning" : "good";
    if (place) pen.circle(...place, 2.5, { fill });
    if (place) pen.text(error_deg == null ? "none" : `${error_deg.toFixed(2)}°`, place[0], place[1] + 11, { fill, align: "center", size: 10 });
    return place;
  });
  if (at(stimulus?.target)) pen.circle(...at(stimulus.target), 13, { stroke: "target", width: 2 });
  for (const [sent_s, , , point] of gaze ? trace : []) {
    const alpha = 1 - (now_s - sent_s) / TRAIL_S;
    if (alpha > 0 && at(point)) pen.circle(...at(point), 2, { fill: "gaze", alpha: 0.6 * alpha });
  }
  if (at(gaze?.point)) {
    pen.circle(...at(gaze.point), 8, { fill: "gaze", alpha: 0.25 });
    pen.circle(...at(gaze.point), 3.5, { fill: "gaze" });
  }
  return outcome?.kind === "calibration" && outcome.looks.length ? places : [];
}

export const latest = (calibrations) => [...calibrations].sort((a, b) => b.t_ns - a.t_ns)[0];

export function drawTrace(trace, now_s, span_s) {
  const pen = new Pen($("#trace"));
  const [left, right] = [34, pen.width - 66];
  const widest = Math.max(0, ...trace.flatMap(([, across, up]) => [Math.abs(across), Math.abs(up)]));
  const reach = [30, 60].find((degrees) => widest < degrees) ?? 90;
  const x = (sent_s) => right - ((right - left) * (now_s - sent_s)) / span_s;
  const y = (degrees) => pen.height / 2 - ((pen.height / 2 - 6) * clamp(degrees, -reach, reach)) / reach;
  for (const degrees of [-reach, 0, reach]) {
    pen.line([[left, y(degrees)], [right, y(degrees)]], { stroke: "line" });
    pen.text(`${signed(degrees)}°`, left - 5, y(degrees), { align: "right", size: 10 });
  }
  for (let second = 0; second <= span_s; second++) {
    pen.line([[x(now_s - second), y(reach)], [x(now_s - second), y(-reach)]], { stroke: "line" });
  }
  trace.forEach(([sent_s, across], place) => {
    if (across != null || !place) return;
    const [from, to] = [x(trace[place - 1][0]), x(sent_s)].map(Math.round);
    pen.box(from, y(reach), to - from, y(-reach) - y(reach), { fill: "faint", alpha: 0.35 });
  });
  [["Rightward", "gaze"], ["Upward", "second"]].forEach(([label, stroke], axis) => {
    pen.line(trace.map((sample) => (sample[1] == null ? null : [x(sample[0]), y(sample[1 + axis])])), { stroke, width: 1.5 });
    pen.text(label, right + 8, pen.height / 2 + 16 * axis - 16, { fill: stroke });
  });
  pen.text("Invalid", right + 8, pen.height / 2 + 16);
}

// As a mirror would show it, so that a subject who sees the page moves the right way.
export function drawSeat(rig, seating, seated_mm) {
  const pen = new Pen($("#seat"));
  const reach_mm = SEAT_REACH * seated_mm;
  const [height, x0] = [pen.height - 46, pen.width / 2];
  const [y0, scale] = [height / 2, Math.min(pen.width, 1.15 * height) / (2 * reach_mm)];
  const at = ([x, y]) => [clamp(x0 + scale * x, 8, pen.width - 8), clamp(y0 - scale * y, 8, height - 8)];
  const fill = { seated: "good", off: "warning", turned: "dim" }[seating?.verdict];
  pen.box(0.5, 0.5, pen.width - 1, height, { fill: "well", stroke: "line", radius: 3 });
  pen.line([[x0, 0], [x0, height], null, [0, y0], [pen.width, y0]], { stroke: "panel" });
  pen.box(x0 - scale * seated_mm, y0 - scale * seated_mm, 2 * scale * seated_mm, 2 * scale * seated_mm, { stroke: "dim", dash: [3, 3], radius: 4 });
  pen.text("L", 8, y0);
  pen.text("R", pen.width - 8, y0, { align: "right" });
  const eyes = Object.values(seating?.eyes_mm ?? {}).map(at);
  pen.line(eyes, { stroke: fill, alpha: 0.6 });
  for (const eye of eyes) {
    pen.circle(...eye, 9, { fill: "well", stroke: fill, width: 1.5 });
    pen.circle(...eye, 3.5, { fill });
  }
  if (seating) pen.circle(...at(seating.offset_mm), 2, { fill: "ink" });

  const along = (mm) => x0 + ((x0 - 3) * clamp(mm, -reach_mm, reach_mm)) / reach_mm;
  const y = height + 16;
  pen.box(0, y - 3, pen.width, 6, { fill: "raised", radius: 3 });
  pen.box(along(-seated_mm), y - 3, along(seated_mm) - along(-seated_mm), 6, { fill: "good", alpha: 0.3 });
  pen.text("Near", 0, y + 20);
  pen.text("Far", pen.width, y + 20, { align: "right" });
  if (!seating) return;
  pen.box(along(seating.offset_mm[2]) - 2, y - 8, 4, 16, { fill, radius: 2 });
  pen.text(`${((rig.subject_mm[2] + seating.offset_mm[2]) / 10).toFixed(0)} cm`, x0, y + 20, { fill: "ink", align: "center", size: 13 });
}

export function drawHead(pose) {
  const pen = new Pen($("#head"));
  DIALS.forEach(([label, key, sign, low, high], row) => {
    const y = ((row + 0.5) * pen.height) / DIALS.length + 3;
    const x = (degrees) => pen.width / 2 + ((pen.width / 2 - 2) * clamp(degrees, -DIAL_REACH_DEG, DIAL_REACH_DEG)) / DIAL_REACH_DEG;
    pen.text(label, 0, y - 12, { size: 12 });
    pen.box(0, y + 2, pen.width, 6, { fill: "raised", radius: 3 });
    for (let degrees = -DIAL_REACH_DEG; degrees <= DIAL_REACH_DEG; degrees += 15) {
      pen.box(Math.round(x(degrees)), y + 11, 1, degrees ? 3 : 6, { fill: degrees ? "faint" : "dim" });
    }
    if (!pose) return;
    const degrees = sign * pose[key];
    pen.box(x(0), y + 2, x(degrees) - x(0), 6, { fill: "gaze", alpha: 0.45 });
    pen.box(x(degrees) - 1.5, y - 2, 3, 14, { fill: "gaze", radius: 1.5 });
    pen.text(`${Math.abs(degrees).toFixed(1)}°`, pen.width - 36, y - 13, { fill: "ink", align: "right", size: 15 });
    pen.text(degrees < 0 ? low : high, pen.width - 31, y - 12);
  });
}
