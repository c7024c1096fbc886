// The alarms, the lamps and the row of figures.

import { $, count, element, fill, prose, say, words } from "./dom.js";
import { latest } from "./plots.js";

const LEVEL_OF_SERVICE = { running: "good", off: "off", silent: "fault", died: "fault" };
const DEVICES = { box: "Trigger box", imu: "IMU", platform_imu: "Platform IMU" };
const WELL = { level: "good", what: "All is well", next_step: "Every device is online, and the data is fresh." };

export function showAlarms(alarms) {
  fill($("#alarms"), alarms.length ? alarms : [WELL], (shown) =>
    shown.map(({ level, what, next_step }) => element("li", { "data-level": level }, element("b", {}, what), " ", ...prose(next_step))));
  const fault = alarms.find(({ level }) => level === "fault");
  document.body.classList.toggle("faulty", !!fault);
  document.title = fault ? `⚠ ${fault.what}` : "gazerig";
}

export function showHealth(overview) {
  const { health, services, recorder } = overview;
  showAlarms(overview.alarms);
  const lamps = [
    ...Object.entries(health?.devices ?? {}).map(([name, { online }]) =>
      [DEVICES[name] ?? `${words(name.replace("camera:", ""))} camera`, online ? "good" : "fault", online ? "online" : "offline"]),
    ...Object.entries(services).map(([name, state]) => [words(name), name === "daemon" && !health ? "fault" : LEVEL_OF_SERVICE[state], state]),
  ];
  fill($("#lamps"), lamps, () => lamps.map(([name, level, title]) => element("li", { "data-level": level, title }, name)));
  $("#tally").classList.toggle("on", !!recorder?.folder);
  say($("#tally"), recorder?.folder ? `Recording · ${count(recorder.bundles)} bundles` : "Not recording");
  showTiles(overview);
}

function tile(name, value, unit, note, level = "") {
  const node = $(`#tile-${name}`);
  node.dataset.level = value == null ? "off" : level;
  node.title = note ?? "";
  fill(node.children[1], [value, unit], () => (value == null ? ["–"] : [value, element("small", {}, unit)]));
  say(node.children[2], note ?? "");
}

function showTiles({ health, recorder, model, ...overview }) {
  const wanted_hz = health?.settings.rate_hz;
  const slow = overview.bundle_rate_hz < 0.95 * wanted_hz;
  tile("rate", health && overview.bundle_rate_hz.toFixed(1), "Hz", health && `set to ${+wanted_hz.toFixed(1)} Hz`, slow ? "warning" : "");

  const losses = Object.entries(health?.lost ?? {}).sort((a, b) => b[1] - a[1]);
  const lost = losses.reduce((sum, [, frames]) => sum + frames, 0);
  const why = losses.map(([reason, frames]) => `${count(frames)} ${reason.replaceAll("_", " ")}`).join(", ");
  tile("lost", health && count(lost), "", health && (why || `in ${count(health.bundles)} bundles`), lost ? "warning" : "");

  const valid = overview.gaze_valid_share;
  tile("gaze", model && (100 * valid).toFixed(0), "%", model && `${overview.gaze_rate_hz.toFixed(1)} Hz, ${model.split("/").pop()}`, valid < 0.7 ? "warning" : "");
  tile("latency", overview.gaze_latency_ms?.toFixed(0), "ms", "from mid-exposure", overview.gaze_latency_ms > 100 ? "warning" : "");

  const outcome = latest(overview.calibrations);
  const source = outcome ? `at the ${outcome.kind.replace("_", " ")}${outcome.accepted ? "" : ", failed"}` : "not calibrated";
  tile("error", outcome?.error_deg?.toFixed(2).concat("°"), "", source, outcome?.accepted ? "" : "fault");

  const bound_ns = health?.t_uncertainty_ns;
  tile("clock", bound_ns == null ? null : `±${count(bound_ns / 1000)}`, "µs", "bound on frame times");

  const frames = $("#recording-form").frames;
  const minutes = recorder?.folder ? recorder.minutes_left : overview.room_minutes[frames.value];
  const pace = recorder?.folder ? "at the present rate" : recorder ? `keeping ${frames.selectedOptions[0].text.toLowerCase()}` : "no recorder";
  const [left, unit] = minutes < 1000 ? [minutes, "min"] : [minutes / 60, "h"];
  tile("disk", minutes == null ? null : count(Math.floor(left)), unit, pace, minutes < 10 ? "warning" : "");
}
