// One card for each camera: its picture, the eyes close up with what was detected, and the aids.

import { $, say } from "./dom.js";
import { Pen } from "./pen.js";

const PEAK_DECAY = 0.001; // For each picture, so that the best focus is remembered for some seconds.
const VERDICTS = { dark: "Dark", good: "Good", clipped: "Clipped" };

export const spots = {}; // By camera: the place that the operator chose to magnify.

// Gives each preview and close-up its `picture`. Everything can then be drawn in one go, for one repaint.
export function decode(previews) {
  const all = Object.values(previews).flatMap((preview) => [preview, ...preview.close_ups]);
  return Promise.all(all.map(async (one) => (one.picture = await decoded(one.jpeg))));
}

function decoded(jpeg) {
  const bytes = Uint8Array.fromBase64?.(jpeg) ?? Uint8Array.from(atob(jpeg), (letter) => letter.charCodeAt(0));
  return createImageBitmap(new Blob([bytes]));
}

export class CameraCard {
  constructor(name) {
    this.name = name;
    this.node = $("#camera").content.firstElementChild.cloneNode(true);
    this.node.dataset.camera = name;
    this.focus = this.peak = 0;
    $(".name", this.node).textContent = `${name} camera`;
    $(".whole", this.node).onclick = (click) => {
      if (spots[name]) delete spots[name];
      else if (this.toFrame) spots[name] = this.toFrame(click.offsetX, click.offsetY);
      this.node.classList.toggle("magnified", name in spots);
      this.peak = 0;
    };
  }

  show({ overview, previews, gaze }) {
    const preview = previews[this.name];
    const { health } = overview;
    const rate = overview.camera_rates_hz[this.name];
    const offline = health?.devices[`camera:${this.name}`]?.online === false;
    const resting = health && !offline && health.state !== "running";
    // One lost frame leaves the last picture up. A camera that gives none for a second does not.
    const absent = offline || !health || (!preview && performance.now() - (this.seen ?? -Infinity) > 1000) || resting;
    this.node.classList.toggle("absent", absent && !resting);
    $(".veil", this.node).hidden = !absent;
    say($(".veil", this.node), offline ? "Offline" : resting ? health.state : "No frames");
    say($("h2 output", this.node), absent ? "" : `${(rate ?? 0).toFixed(1)} Hz`);
    $(".aids", this.node).style.visibility = absent ? "hidden" : "";
    if (absent || !preview) return;
    this.seen = performance.now();
    this.drawWhole(preview);
    this.node.querySelectorAll(".close-up").forEach((canvas, place) => {
      const pen = new Pen(canvas);
      if (preview.close_ups[place]) drawCloseUp(pen, preview.close_ups[place], gaze);
      else pen.text("Click the picture again for the eyes", pen.width / 2, pen.height / 2, { align: "center" });
    });
    this.drawFocus(preview.sharpness);
    this.drawExposure(preview.exposure);
  }

  drawWhole({ picture, size_px, close_ups }) {
    const pen = new Pen($(".whole", this.node));
    const { scale, at, from } = place(pen, picture, [0, 0, ...size_px], Math.min);
    this.toFrame = from;
    for (const { box_px: [x, y, width, height], view, of } of close_ups) {
      const look = view?.pupil_px ? { stroke: "gaze" } : { stroke: of === "spot" ? "glint" : "dim", dash: [3, 3] };
      pen.box(...at(x, y), width * scale, height * scale, look);
    }
  }

  drawFocus(sharpness) {
    const pen = new Pen($(".focus canvas", this.node));
    this.focus = sharpness == null ? 0 : this.focus ? this.focus + 0.4 * (sharpness - this.focus) : sharpness;
    this.peak = Math.max(this.focus, this.peak - PEAK_DECAY);
    say($(".focus output", this.node), sharpness == null ? "No edges" : (100 * this.focus).toFixed(0));
    const cells = Math.floor(pen.width / 6);
    for (let cell = 0; cell < cells; cell++) {
      pen.box(6 * cell, 8, 4, 12, { fill: cell < this.focus * cells ? "gaze" : "raised" });
    }
    if (this.peak > 0) pen.box(6 * Math.floor(this.peak * cells) + 1, 3, 2, 19, { fill: "ink" });
  }

  drawExposure({ histogram, verdict }) {
    const pen = new Pen($(".exposure canvas", this.node));
    say($(".exposure output", this.node), VERDICTS[verdict], verdict === "good" ? "good" : "warning");
    const [most, step] = [Math.max(...histogram), pen.width / histogram.length];
    pen.box(0, 20, pen.width, 1, { fill: "faint" });
    histogram.forEach((pixels, bin) => {
      const height = 20 * Math.sqrt(pixels / most);
      pen.box(bin * step, 20 - height, Math.max(1, step - 1), height, { fill: bin >= histogram.length - 2 ? "fault" : "dim" });
    });
  }
}

// Draws a region of a frame in the middle of a canvas, and maps between their pixels.
function place(pen, picture, [left, top, width, height], fit) {
  const scale = fit(pen.width / width, pen.height / height);
  const [x0, y0] = [(pen.width - scale * width) / 2, (pen.height - scale * height) / 2];
  pen.context.drawImage(picture, x0, y0, scale * width, scale * height);
  picture.close();
  return {
    scale,
    at: (x, y) => [x0 + scale * (x + 0.5 - left), y0 + scale * (y + 0.5 - top)],
    from: (x, y) => [left + (x - x0) / scale, top + (y - y0) / scale],
  };
}

function drawCloseUp(pen, { picture, of, box_px, view }, gaze) {
  const { scale, at } = place(pen, picture, box_px, Math.max);
  if (view?.pupil_px) {
    const [x, y, a, b, degrees] = view.pupil_px;
    pen.ellipse(...at(x, y), a * scale, b * scale, (degrees * Math.PI) / 180, { stroke: "gaze", width: 1.5 });
  }
  for (const glint of view?.glints_px ?? []) pen.circle(...at(...glint), 4.5 * scale, { stroke: "glint" });
  const label = { right: "Right eye", left: "Left eye", spot: "Magnified" }[of];
  pen.text(label, 8, 12, { fill: "ink", backed: true });
  const pupil_mm = view?.pupil_px && gaze?.[of].pupil_mm;
  const [note, fill] = pupil_mm ? [`${pupil_mm.toFixed(1)} mm`, "gaze"] : view ? ["No pupil", "warning"] : ["Not tracked", "dim"];
  if (of !== "spot" && (pupil_mm || !view?.pupil_px)) pen.text(note, pen.width - 8, 12, { fill, align: "right", backed: true });
}
