// Drawing on a canvas in CSS pixels, with the style sheet's colours by name.

const style = getComputedStyle(document.documentElement);
const colours = {};
const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
const FAMILY = style.fontFamily;

export class Pen {
  // Clears the canvas.
  constructor(canvas) {
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    const [width, height] = [this.width, this.height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    this.context = canvas.getContext("2d");
    this.context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.context.clearRect(0, 0, this.width, this.height);
  }

  paint(trace, { stroke, fill, width = 1, alpha = 1, dash = [] }) {
    const context = this.context;
    context.beginPath();
    trace(context);
    Object.assign(context, { globalAlpha: alpha, lineWidth: width, lineJoin: "round" });
    context.setLineDash(dash);
    if (fill) Object.assign(context, { fillStyle: colour(fill) }).fill();
    if (stroke) Object.assign(context, { strokeStyle: colour(stroke) }).stroke();
    context.globalAlpha = 1;
  }

  box(x, y, width, height, look) {
    this.paint((path) => path.roundRect(x, y, width, height, look.radius ?? 0), look);
  }

  ellipse(x, y, a, b, angle, look) {
    this.paint((path) => path.ellipse(x, y, Math.abs(a), Math.abs(b), angle, 0, 2 * Math.PI), look);
  }

  circle(x, y, radius, look) {
    this.ellipse(x, y, radius, radius, 0, look);
  }

  // A null among the points lifts the pen.
  line(points, look) {
    this.paint((path) => points.forEach((at, n) => at && (points[n - 1] ? path.lineTo(...at) : path.moveTo(...at))), look);
  }

  text(text, x, y, { fill = "dim", align = "left", size = 11, backed = false } = {}) {
    const context = Object.assign(this.context, { font: `${size}px ${FAMILY}`, textAlign: align, textBaseline: "middle" });
    if (backed) {
      const width = context.measureText(text).width;
      const left = x - { left: 0, center: width / 2, right: width }[align];
      this.box(left - 4, y - 8, width + 8, 15, { fill: "well", alpha: 0.75, radius: 2 });
    }
    Object.assign(context, { fillStyle: colour(fill) }).fillText(text, x, y);
  }
}
