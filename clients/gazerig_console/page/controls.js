// The column of controls. Each sends a command of docs/protocol.md, whose outcome comes back in the log.

import { $, ask, element, fill, prose, say, words } from "./dom.js";

const TITLES = {
  name_subject: "New subject", set_exposure: "Exposure", set_gain: "Gain", set_leds: "LEDs", zero_pose: "Head zero",
  start: "Start cameras", stop: "Stop cameras", run_calibration: "Calibration", run_validation: "Validation",
  run_drift_check: "Drift check", abort: "Stop", pause: "Screens",
};
const LEVEL_OF_JOB = { running: "warning", done: "", failed: "fault" };
const SETTLE_MS = 1200; // Until the rig's health shows a new setting.

let setup, view;
const awaited = new Set(); // The jobs that this page began.
const title = (command) => TITLES[command] ?? words(command);
const running = (command) => view.jobs.some((job) => job.state === "running" && job.command === command);

export async function send(command, fields = {}) {
  $("#refusal").hidden = true;
  if (command === "abort") awaited.clear(); // What it stops will fail, which is no news.
  try {
    awaited.add((await ask("command", { command, ...fields })).job.number);
  } catch (error) {
    refuse(command, error.message);
  }
}

function refuse(command, text) {
  $("#refusal").replaceChildren(element("b", {}, `${title(command)} did not succeed`), ...prose(text));
  $("#refusal").hidden = false;
}

export function setUpControls(given) {
  setup = given;
  for (const form of setup.experiments) TITLES[form.command] = form.title;
  const [min, max] = setup.exposure_us;
  for (const input of [$("#exposure"), $("#exposure-slider")]) Object.assign(input, { min, max });
  const offered = setup.experiments.filter(({ command }) => command !== "measure_lag" || setup.rig?.photodiode);
  fill($("#experiment"), offered, () => offered.map((form) => new Option(form.title, form.command)));
  showForm();
  $("#leds").replaceChildren(...(setup.rig?.leds ?? []).map(({ channel }) => {
    const button = element("button", { value: channel, "aria-label": `LED ${channel}` }, `${channel}`);
    button.onclick = () => toggleLed(channel);
    return button;
  }));
  for (const service of ["stimulus", "recorder"]) {
    $(`#${service}-hint`).replaceChildren(...prose(`Needs ${setup.how_to_start[service]}.`));
  }
}

export function showControls(given) {
  view = given;
  const { health, services, recorder, calibrations } = view.overview;
  const phase = view.stimulus?.phase ?? "idle";
  const busy = phase !== "idle";
  const met = { idle: !busy, busy };
  for (const node of document.querySelectorAll("[data-needs]")) {
    node.disabled = !node.dataset.needs.split(" ").every((need) => met[need] ?? services[need] === "running");
  }
  for (const service of ["stimulus", "recorder"]) $(`#${service}-hint`).hidden = services[service] === "running";

  say($("#subject-note"), health?.subject || "None named", health?.subject ? "" : "off");
  say($("#run-cameras"), health?.state === "stopped" ? "Start" : "Stop");
  if (health) showSettings(health.settings);
  if (health) showForm();
  const failed = calibrations.find(({ accepted }) => !accepted);
  const verdict = failed ? [`${words(failed.kind)} failed`, "fault"] : calibrations.length ? ["In force", "good"] : ["None", "off"];
  say($("#calibration-note"), ...verdict);

  const held = phase === "paused" || phase === "blanked";
  say($("#experiment-note"), busy ? words(phase) : "Screens idle", held ? "warning" : busy ? "good" : "off");
  say($("#pause"), held ? "Resume" : "Pause");
  $("#experiment-progress").hidden = !view.acuity;
  if (view.acuity) say($("#experiment-progress"), `Acuity after ${view.acuity.trials} trials: ${view.acuity.summary}`);

  $("#recording-setup").hidden = !!recorder?.folder;
  $("#recording-folder").hidden = !recorder?.folder;
  say($("#recording-folder"), recorder?.folder?.split("/").pop() ?? "");
  $("#record").classList.toggle("on", !!recorder?.folder);
  $("#record").disabled ||= running("start_recording") || running("stop_recording");
  say($("#record"), recorder?.folder ? "Stop recording" : "Start recording");
  showLog(view.jobs);
}

// The fields show what is in force, unless the operator is changing them.
function showSettings({ exposure_us, gain_db, led_patterns }) {
  for (const [name, value] of [["exposure", Math.round(exposure_us)], ["gain", +gain_db.toFixed(1)]]) {
    const inputs = [$(`#${name}`), $(`#${name}-slider`)];
    const changing = inputs[0].editing || running(`set_${name}`) || performance.now() - inputs[0].changed < SETTLE_MS;
    if (!changing) for (const input of inputs) input.value = value;
  }
  for (const button of $("#leds").children) {
    const lit = led_patterns.filter((pattern) => pattern.includes(+button.value)).length;
    button.ariaPressed = lit && lit < led_patterns.length ? "mixed" : !!lit;
  }
}

// A quick second click builds on the first.
let askedLeds = { at: -Infinity };
function toggleLed(channel) {
  const patterns = performance.now() - askedLeds.at < SETTLE_MS ? askedLeds.patterns : view.overview.health.settings.led_patterns;
  const lit = patterns.some((pattern) => pattern.includes(channel));
  const led_patterns = patterns.map((pattern) => (lit ? pattern.filter((other) => other !== channel) : [...pattern, channel]));
  askedLeds = { at: performance.now(), patterns: led_patterns };
  send("set_leds", { led_patterns });
}

function showLog(jobs) {
  for (const { number, state, command, text } of jobs) {
    if (state !== "running" && awaited.delete(number) && state === "failed") refuse(command, text);
  }
  fill($("#log"), jobs, () => jobs.map(({ command, state, text, wall_s }) => element(
    "li",
    { "data-level": LEVEL_OF_JOB[state], "data-command": command, "data-state": state },
    element("time", {}, new Date(1000 * wall_s).toLocaleTimeString("en-GB")),
    element("b", {}, title(command)),
    " ",
    ...prose(state === "running" ? "Under way…" : text),
  )));
}

const chosenForm = () => setup.experiments.find(({ command }) => command === $("#experiment").value);

function showForm() {
  const form = chosenForm();
  say($("#experiment-about"), form.about);
  // One child's age must not carry over to the next.
  fill($("#experiment-fields"), [form, view?.overview.health?.subject], () => form.fields.map((field) => {
    const { name, required, choices } = field;
    const input = choices.length
      ? element("select", {}, ...choices.map((choice) => new Option(choice)))
      : element("input", { ...field.input, placeholder: required ? null : "auto" });
    Object.assign(input, { name, required, [input.type === "checkbox" ? "checked" : "value"]: field.default ?? "" });
    return element("label", {}, field.label, input);
  }));
}

function runExperiment() {
  const order = {};
  for (const { name, type, value, checked } of $("#experiment-fields").querySelectorAll("[name]")) {
    if (value !== "") order[name] = { checkbox: checked, number: +value }[type] ?? value;
  }
  send(chosenForm().command, order);
}

async function showReports() {
  const { recordings } = await ask("recordings");
  $("#reports ul").replaceChildren(...recordings.map(({ folder, reports }) => element(
    "li", {},
    element("span", { title: folder }, folder.split("/").pop()),
    ...reports.map((kind) => element("a", { href: `report?${new URLSearchParams({ kind, folder })}`, target: "_blank" }, words(kind))),
  )));
  if (!recordings.length) $("#reports ul").append(element("li", {}, "There are no recordings yet."));
  $("#reports").showModal();
}

function onSubmit(selector, act) {
  $(selector).onsubmit = (event) => {
    event.preventDefault();
    act(event.target);
  };
}

for (const button of document.querySelectorAll("button[data-command]")) button.onclick = () => send(button.dataset.command);
for (const [name, key] of [["exposure", "exposure_us"], ["gain", "gain_db"]]) {
  const [number, slider] = [$(`#${name}`), $(`#${name}-slider`)];
  number.onfocus = slider.onpointerdown = () => (number.editing = true);
  number.onblur = slider.onpointerup = slider.onpointercancel = () => (number.editing = false);
  slider.oninput = () => (number.value = slider.value);
  number.onchange = slider.onchange = () => {
    if (!number.reportValidity()) return;
    number.changed = performance.now();
    number.blur();
    send(`set_${name}`, { [key]: +number.value });
  };
}
onSubmit("#subject-form", (form) => {
  const { calibrations, recorder } = view.overview;
  const loss = recorder?.folder ? "A recording is running, and would hold two subjects." : "This ends the calibration in force.";
  if ((calibrations.length || recorder?.folder) && !confirm(`${loss} Name a new subject?`)) return;
  send("name_subject", { subject: form.subject.value.trim() });
  form.reset();
});
onSubmit("#experiment-form", runExperiment);
onSubmit("#recording-form", (form) => {
  if (view.overview.recorder?.folder) send("stop_recording");
  else send("start_recording", { task: form.task.value.trim(), frames: form.frames.value });
});
$("#run-cameras").onclick = () => {
  const { health, recorder } = view.overview;
  if (health.state === "stopped") send("start");
  else if (!recorder?.folder || confirm("A recording is running, and would have a gap. Stop the cameras?")) send("stop");
};
$("#calibrate").onclick = () => send("run_calibration", { points: +$("#points").value });
$("#experiment").onchange = showForm;
$("#pause").onclick = () => send("pause", { on: $("#pause").textContent === "Pause" });
$("#blank").onclick = () => send("pause", { dark: true });
$("#show-reports").onclick = showReports;
$("#refusal").onclick = () => ($("#refusal").hidden = true);
