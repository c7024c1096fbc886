// Asks for a view ten times a second and draws it. If none comes, the page says so and greys out.

import { CameraCard, decode, spots } from "./cameras.js";
import { send, setUpControls, showControls } from "./controls.js";
import { $, ask, say, words } from "./dom.js";
import { showAlarms, showHealth } from "./health.js";
import { drawHead, drawScreens, drawSeat, drawTrace } from "./plots.js";

const PERIOD_MS = 100;
const PATIENCE_MS = 2500;
const CUT_OFF = {
  level: "fault",
  what: "No contact with the console",
  next_step: "Nothing on this page is live. If `gazerig console` has ended, start it and open its new address.",
};

let setup, cards = [], trace = [], redoable = [];

async function setUp() {
  setup = await ask("setup");
  setUpControls(setup);
  cards = (setup.rig?.cameras ?? []).map(({ name }) => new CameraCard(name));
  $("#cameras").replaceChildren(...cards.map(({ node }) => node));
  $("#head-panel").hidden = !setup.rig?.imu;
  say($("#rig-name"), setup.rig ? `${setup.rig.name} rig` : "");
}

async function refresh() {
  const view = await ask("view", { after_s: trace.at(-1)?.[0] ?? 0, spots });
  if (view.run !== setup?.run) await setUp();
  await decode(view.previews);
  trace = [...trace, ...view.trace].filter(([sent_s]) => view.now_s - sent_s < setup.trace_s);
  showHealth(view.overview);
  showControls(view);
  if (view.overview.health) $("#simulated").hidden = !view.overview.health.simulated;
  if (setup.rig) showSubject(view);
  for (const card of cards) card.show(view);
}

function showSubject(view) {
  const { gaze, seating, pose } = view;
  redoable = drawScreens(setup.rig, view, trace);
  drawTrace(trace, view.now_s, setup.trace_s);
  drawSeat(setup.rig, seating, setup.seated_mm);
  drawHead(pose);
  const { screen, x_px, y_px } = gaze?.point ?? {};
  const point = screen ? `${words(screen)} screen, ${x_px.toFixed(0)}, ${y_px.toFixed(0)} px` : "Off the screens";
  const where = gaze?.side ? words(gaze.side) : point;
  say($("#gaze-note"), ...(!gaze ? ["None", "off"] : gaze.reason ? [words(gaze.reason), "warning"] : [where]));
  const unplaced = !gaze ? ["Unknown", "off"] : gaze.reason ? ["No eyes found", "warning"] : ["Not from this model", "off"];
  say($("#seat-note"), ...(seating ? [seating.advice, { seated: "good", off: "warning", turned: "off" }[seating.verdict]] : unplaced));
  say($("#head-note"), ...(!pose ? ["No pose", "off"] : pose.zeroed_ns == null ? ["Not zeroed", "warning"] : ["Zeroed", "good"]));
}

const pointAt = ({ offsetX, offsetY }) => redoable.findIndex((at) => at && Math.hypot(at[0] - offsetX, at[1] + 5 - offsetY) < 16);
$("#screens").onmousemove = (move) => {
  const over = pointAt(move) >= 0;
  move.target.style.cursor = over ? "pointer" : "";
  move.target.title = over ? "Show this point again" : "";
};
$("#screens").onclick = (click) => pointAt(click) >= 0 && send("run_calibration", { redo: [pointAt(click) + 1] });

function setCutOff(cut) {
  document.body.classList.toggle("cut-off", cut);
  for (const node of document.querySelectorAll(".live")) node.inert = cut;
  if (cut) showAlarms([CUT_OFF]);
}

// The wait is timed from the asking, because a hidden tab may ask only once a minute.
for (let due = performance.now(), patience = null; ; ) {
  patience ??= setTimeout(setCutOff, PATIENCE_MS, true);
  try {
    await refresh();
    clearTimeout(patience);
    patience = null;
    setCutOff(false);
  } catch (error) {
    console.error(error);
    due += 5 * PERIOD_MS;
  }
  due = Math.max(due + PERIOD_MS, performance.now());
  await new Promise((resume) => setTimeout(resume, due - performance.now()));
}
