// SVG charts, drawn at the element's current width. All values are in display units.

const TARGET_TICK_COUNT = 6;
const MIN_TICK_SPACING_PIXELS = 26;

function appendSvgElement(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const appendLine = (svg, className, x1, y1, x2, y2) =>
  appendSvgElement(svg, "line", { class: className, x1, y1, x2, y2 });

const appendLabel = (svg, text, x, y, anchor = "middle", className = "") =>
  appendSvgElement(svg, "text", { class: className, x, y, "text-anchor": anchor }, text);

const appendMarker = (svg, mixName, cx, cy, r) =>
  appendSvgElement(svg, "circle", { class: `marker ${mixName}`, cx, cy, r });

/** The smallest step of the form 1, 2 or 5 × 10ⁿ that is at least `minStep`. */
function roundUpStep(minStep) {
  const magnitude = 10 ** Math.floor(Math.log10(minStep || 1));
  return magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
}

/** Evenly spaced ticks that cover zero and all of `values`. */
function computeTicks(values) {
  const [min, max] = [Math.min(0, ...values), Math.max(0, ...values)];
  const step = roundUpStep((max - min) / TARGET_TICK_COUNT);
  const [first, last] = [Math.floor(min / step), Math.floor(max / step) + 1];
  return Array.from({ length: last - first + 1 }, (_, k) =>
    Number(((first + k) * step).toPrecision(12)),
  );
}

const createLinearScale = (domainStart, domainEnd, rangeStart, rangeEnd) => (value) =>
  rangeStart + ((value - domainStart) / (domainEnd - domainStart || 1)) * (rangeEnd - rangeStart);

/** Empty `svg` and set its view box. Returns its width in pixels. */
function resetChart(svg, height) {
  const width = Math.max(svg.clientWidth, 280);
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  return width;
}

/**
 * Draw each mix's prediction and interval against log age.
 *
 * Each of `series` has `mixName`, `points`, `current` (the point at the selected age), `earlyTest`
 * (or null) and `baselinePoints` (the curve without the early test).
 */
function drawAgeChart(svg, series, { ages, oneDay, tickAges, specified, ageTitle, targetTitle }) {
  const height = clamp(svg.clientWidth * 0.5, 240, 320);
  const plot = { left: 48, right: resetChart(svg, height) - 14, top: 26, bottom: height - 40 };
  const values = series.flatMap(({ points, baselinePoints, earlyTest }) => [
    ...points.flatMap(({ lower, upper }) => [lower, upper]),
    ...baselinePoints.map(({ predicted }) => predicted),
    earlyTest?.result ?? 0,
  ]);
  const ticks = computeTicks([...values, specified ?? 0]);
  const logAgeRange = [ages[0], ages.at(-1)].map((age) => toLogAge(age, oneDay));
  const scaleLogAge = createLinearScale(...logAgeRange, plot.left, plot.right);
  const toX = (age) => scaleLogAge(toLogAge(age, oneDay));
  const toY = createLinearScale(ticks[0], ticks.at(-1), plot.bottom, plot.top);
  const formatPoints = (points, key) =>
    points.map((point) => `${toX(point.age).toFixed(1)},${toY(point[key]).toFixed(1)}`).join(" ");

  for (const tick of ticks) {
    appendLine(svg, "grid", plot.left, toY(tick), plot.right, toY(tick));
    appendLabel(svg, tick, plot.left - 7, toY(tick) + 4, "end");
  }
  const tickPositions = [];
  for (const age of tickAges) {
    const x = toX(age);
    if (tickPositions.some((other) => Math.abs(other - x) < MIN_TICK_SPACING_PIXELS)) continue;
    tickPositions.push(x);
    appendLine(svg, "grid", x, plot.top, x, plot.bottom + 4);
    appendLabel(svg, Number(age.toPrecision(4)), x, plot.bottom + 18);
  }
  appendLabel(svg, ageTitle, (plot.left + plot.right) / 2, height - 4);
  appendLabel(svg, targetTitle, 0, 12, "start");
  for (const { mixName, points } of series) {
    const outline = [formatPoints(points, "upper"), formatPoints([...points].reverse(), "lower")];
    appendSvgElement(svg, "polygon", { class: `band ${mixName}`, points: outline.join(" ") });
  }
  if (specified !== null) {
    appendLine(svg, "limit", plot.left, toY(specified), plot.right, toY(specified));
    appendLabel(svg, "Specified", plot.right - 4, toY(specified) + 15, "end", "limit");
  }
  for (const { mixName, points, baselinePoints, current, earlyTest } of series) {
    for (const [className, line] of Object.entries({ baseline: baselinePoints, curve: points })) {
      appendSvgElement(svg, "polyline", {
        class: `${className} ${mixName}`,
        points: formatPoints(line, "predicted"),
      });
    }
    appendMarker(svg, mixName, toX(current.age), toY(current.predicted), 5.5);
    if (earlyTest) {
      appendSvgElement(svg, "rect", {
        class: `early-test ${mixName}`,
        x: toX(earlyTest.age) - 5,
        y: toY(earlyTest.result) - 5,
        width: 10,
        height: 10,
      });
    }
  }
}

/** Draw each mix's interval along one axis, for a model with no age input. */
function drawIntervalChart(svg, series, { specified, targetTitle }) {
  const height = 76 + 36 * series.length;
  const plot = { left: 18, right: resetChart(svg, height) - 22, top: 22, bottom: height - 40 };
  const values = series.flatMap(({ current }) => [current.lower, current.upper]);
  const ticks = computeTicks([...values, specified ?? 0]);
  const toX = createLinearScale(ticks[0], ticks.at(-1), plot.left, plot.right);
  for (const tick of ticks) {
    appendLine(svg, "grid", toX(tick), plot.top, toX(tick), plot.bottom + 4);
    appendLabel(svg, tick, toX(tick), plot.bottom + 18);
  }
  appendLabel(svg, targetTitle, (plot.left + plot.right) / 2, height - 4);
  series.forEach(({ mixName, current }, index) => {
    const y = plot.top + 25 + 36 * index;
    appendSvgElement(svg, "rect", {
      class: `band ${mixName}`,
      x: toX(current.lower),
      y: y - 12,
      width: toX(current.upper) - toX(current.lower),
      height: 24,
      rx: 4,
    });
    appendMarker(svg, mixName, toX(current.predicted), y, 6);
  });
  if (specified !== null) {
    const x = toX(specified);
    appendLine(svg, "limit", x, plot.top - 4, x, plot.bottom);
    appendLabel(svg, "Specified", clamp(x, 30, plot.right - 10), 12, "middle", "limit");
  }
}
