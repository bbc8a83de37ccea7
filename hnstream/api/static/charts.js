import { createSvgElement } from "./elements.js";

const MARGIN = { left: 42, right: 10, top: 8, bottom: 20 };
const DAY_MS = 86_400_000;

/** Return a function that maps the domain linearly to the range. An empty domain maps to the midpoint. */
function createLinearScale([domainStart, domainEnd], [rangeStart, rangeEnd]) {
  if (domainStart === domainEnd) return () => (rangeStart + rangeEnd) / 2;
  return (value) => rangeStart + ((value - domainStart) / (domainEnd - domainStart)) * (rangeEnd - rangeStart);
}

/** Return up to five ticks whose step is 1, 2 or 5 times a power of ten. */
function computeTicks([min, max]) {
  const minStep = (max - min) / 4;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((multiple) => multiple * magnitude >= minStep);
  const firstMultiple = Math.ceil(min / step);
  const tickCount = Math.floor(max / step) - firstMultiple + 1;
  return Array.from({ length: tickCount }, (_, index) => (firstMultiple + index) * step);
}

/** Replace the chart's content with its axes, and return the scales from data values to pixels. */
function drawAxes(chart, { xDomain, yDomain, xTicks, formatX, formatY }) {
  const { width, height } = chart.getBoundingClientRect();
  const scaleX = createLinearScale(xDomain, [MARGIN.left, width - MARGIN.right]);
  const scaleY = createLinearScale(yDomain, [height - MARGIN.bottom, MARGIN.top]);
  const createYTick = (tick) => {
    const y = scaleY(tick);
    return [
      createSvgElement("line", { class: "grid", x1: MARGIN.left, x2: width - MARGIN.right, y1: y, y2: y }),
      createSvgElement("text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, formatY(tick)),
    ];
  };
  const createXTick = (tick) => {
    const x = scaleX(tick);
    const anchor = x > width - 30 ? "end" : x < MARGIN.left + 20 ? "start" : "middle";
    return createSvgElement("text", { x, y: height - 4, "text-anchor": anchor }, formatX(tick));
  };
  chart.replaceChildren(...computeTicks(yDomain).flatMap(createYTick), ...xTicks.map(createXTick));
  return { scaleX, scaleY };
}

export function drawSparkline(chart, values) {
  const { width, height } = chart.getBoundingClientRect();
  const scaleX = createLinearScale([0, values.length - 1], [0, width]);
  const scaleY = createLinearScale([0, Math.max(...values, 1e-9)], [height - 1, 3]);
  const points = values.length > 1 ? values.map((value, index) => [scaleX(index), scaleY(value)]) : [];
  chart.replaceChildren(
    createSvgElement("polygon", { class: "band", points: [[0, height], ...points, [width, height]] }),
    createSvgElement("polyline", { class: "line", points }),
  );
}

/** Plot a player's rating over time, with a band of two sigmas on each side. */
export function drawRatingCurve(chart, curve) {
  if (!curve.length) return chart.replaceChildren();
  const times = curve.map((point) => Date.parse(point.time));
  const [startTime, endTime] = [times[0], times.at(-1)];
  const timeSpan = endTime - startTime;
  const offsetRatings = (sigmaCount) => curve.map((point) => point.rating + sigmaCount * point.sigma);
  const { scaleX, scaleY } = drawAxes(chart, {
    xDomain: [startTime, endTime],
    yDomain: [Math.min(...offsetRatings(-2)), Math.max(...offsetRatings(2))],
    xTicks: [...new Set([0, 1, 2, 3].map((index) => startTime + (timeSpan * index) / 3))],
    formatX: (time) => (timeSpan > 2 * DAY_MS ? new Date(time).toLocaleDateString() : new Date(time).toLocaleTimeString()),
    formatY: String,
  });
  const computePoints = (sigmaCount) => offsetRatings(sigmaCount).map((rating, index) => [scaleX(times[index]), scaleY(rating)]);
  chart.append(
    createSvgElement("polygon", { class: "band", points: [...computePoints(2), ...computePoints(-2).reverse()] }),
    createSvgElement("polyline", { class: "line", points: computePoints(0) }),
    createSvgElement("circle", { class: "marker", cx: scaleX(endTime), cy: scaleY(curve.at(-1).rating), r: 4 }),
  );
}

/** Plot `bins`, each a pair of the predicted probability and the observed win rate. */
export function drawCalibration(chart, bins) {
  const domain = [Math.min(0.45, ...bins.flat()), Math.max(0.75, ...bins.flat())];
  const [min, max] = domain;
  const formatTick = (fraction) => `${Math.round(100 * fraction)}%`;
  const { scaleX, scaleY } = drawAxes(chart, {
    xDomain: domain,
    yDomain: domain,
    xTicks: computeTicks(domain),
    formatX: formatTick,
    formatY: formatTick,
  });
  chart.append(
    createSvgElement("line", { class: "diagonal", x1: scaleX(min), y1: scaleY(min), x2: scaleX(max), y2: scaleY(max) }),
    ...bins.map(([probability, winRate]) =>
      createSvgElement("circle", { class: "marker", cx: scaleX(probability), cy: scaleY(winRate), r: 4 })),
  );
}
