// All that the page draws.
const DIGITS_SHOWN = 40;
const SIDE = 8;
const CLASSES = 10;

const element = (id) => document.getElementById(id);

export function showStatus(text) {
  element("status").textContent = text;
}

// The chart's x is the step, and its y is -log10(loss), for losses from 10 down to 0.0001.
export function clearLosses(steps) {
  element("chart").setAttribute("viewBox", `0 -1 ${steps} 5`);
  element("curve").points.clear();
  element("last-step").textContent = steps;
}

export function showLoss(loss) {
  if (!Number.isFinite(loss)) throw new Error(`The loss is ${loss}. Try a lower learning rate.`);
  const { points } = element("curve");
  const point = element("chart").createSVGPoint();
  point.x = points.length + 1;
  point.y = -Math.log10(Math.max(loss, 1e-9));
  points.appendItem(point);
  element("step").textContent = points.length;
  element("loss").textContent = loss.toFixed(4);
}

export function showGuesses({ images, labels }, logits) {
  const results = Array.from(labels.data, (label, row) => {
    const scores = logits.data.subarray(row * CLASSES, (row + 1) * CLASSES);
    const pixels = images.data.subarray(row * SIDE * SIDE, (row + 1) * SIDE * SIDE);
    return { pixels, label: Number(label), guess: scores.indexOf(Math.max(...scores)) };
  });
  const right = results.filter(({ label, guess }) => label === guess).length;
  element("accuracy").textContent = `${((100 * right) / results.length).toFixed(1)}%`;
  element("digits").replaceChildren(...results.slice(0, DIGITS_SHOWN).map(card));
}

function card({ pixels, label, guess }) {
  const picture = new ImageData(SIDE, SIDE);
  pixels.forEach((ink, index) => (picture.data[4 * index + 3] = 255 * ink));
  const canvas = Object.assign(document.createElement("canvas"), { width: SIDE, height: SIDE });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  const item = document.createElement("li");
  item.classList.toggle("wrong", guess !== label);
  item.append(canvas, guess === label ? guess : `${guess} ≠ ${label}`);
  return item;
}
