// A line chart over the last minutes, with the latest values as its legend.

import { duration, html, svg } from "./text.js";

const HEIGHT = 130;
const MARGIN = { top: 8, right: 4, bottom: 20, left: 50 };
const SPANS = [30e3, 60e3, 120e3, 300e3, 600e3];

/** The least round number, with a round half, that is not below `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= value * 0.999);
}

/**
 * Each of `lines` has a label, a tone, and `value`, which reads a point and may give null.
 * `limit` is a dashed level, with a label and a value.
 */
export function chart({ width, now, points, lines, limit, format }) {
  const series = lines.map((line) => ({
    ...line,
    samples: points.map((point) => [point.time, line.value(point)]).filter(([, value]) => value != null),
  }));
  const values = series.flatMap((line) => line.samples.map(([, value]) => value));
  const top = roundUp(Math.max(...values, limit?.value ?? 0) || 1);
  const age = now - (points[0]?.time ?? now);
  const span = SPANS.find((span) => span >= age) ?? SPANS.at(-1);
  const [left, right, floor] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => (right - ((right - left) * (now - time)) / span).toFixed(1);
  const y = (value) => (floor - ((floor - MARGIN.top) * value) / top).toFixed(1);
  const level = (value, kind) => svg("path", { class: kind, d: `M${left} ${y(value)}H${right}` });
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);

  const plot = svg("svg", { width, height: HEIGHT, "aria-hidden": true });
  for (const value of [0, top / 2, top]) {
    plot.append(level(value, "grid"), label(format(value), left - 6, Number(y(value)) + 4, "end"));
  }
  plot.append(
    label(`${duration(span / 1000)} ago`, left, HEIGHT - 5, "start"),
    label("now", right, HEIGHT - 5, "end"),
  );
  if (limit) plot.append(level(limit.value, "limit warning"));
  for (const { samples, tone } of series.toReversed()) {
    const shown = samples.filter(([time]) => now - time <= span);
    if (shown.length === 0) continue;
    // The empty stroke at the end makes a lone sample a dot.
    const d = `M${shown.map(([time, value]) => `${x(time)} ${y(value)}`).join("L")}h0`;
    if (series.length === 1) plot.append(svg("path", { class: `area ${tone}`, d: `${d}V${floor}H${x(shown[0][0])}Z` }));
    plot.append(svg("path", { class: `line ${tone}`, d }));
  }

  const entry = (tone, label, value) => html("span", tone, `${label} `, html("b", "", value == null ? "–" : format(value)));
  const entries = series.map((line) => entry(line.tone, line.label, line.samples.at(-1)?.[1]));
  return [plot, html("div", "legend", ...entries, limit && entry("warning", limit.label, limit.value))];
}
