// Asks the job for its status once a second, while the page is visible, and shows it.

import { chart } from "./chart.js";
import { drawGraph, isPartOfSink } from "./graph.js";
import { bytes, count, counted, duration, exact, html, millis, sum, utc } from "./text.js";

const EVERY_MS = 1000;
const PATIENCE_MS = 5000;
const MOST_PARTITIONS = 200;
const VERDICTS = {
  starting: ["Starting", "note"],
  keeping_up: ["Keeping up", "good"],
  catching_up: ["Catching up", "note"],
  behind: ["Falling behind", "warning"],
  waiting: ["Held back", "wait"],
  stalled: ["Stalled", "stall"],
  gone: ["No answer", "stall"],
};

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const pill = (text, tone) => html("span", `pill ${tone}`, text);
const nothing = (text) => html("p", "faint", text);

/** Replaces an element's content, but keeps what the reader has selected, and where they scrolled. */
function fill(id, ...children) {
  const [element, selection] = [byId(id), getSelection()];
  if (!selection.isCollapsed && element.contains(selection.anchorNode)) return;
  const scrollers = () => [...element.querySelectorAll(".scrolls")];
  const places = scrollers().map(({ scrollLeft, scrollTop }) => ({ left: scrollLeft, top: scrollTop }));
  element.replaceChildren(...children);
  scrollers().forEach((scroller, index) => scroller.scrollTo(places[index]));
}

function table(headings, rows) {
  const row = (tag, cells) => html("tr", "", ...cells.map((cell) => html(tag, "", cell)));
  const body = html("tbody", "", ...rows.map((cells) => row("td", cells)));
  return html("div", "scrolls", html("table", "", html("thead", "", row("th", headings)), body));
}

function showVerdict(name, verdict, findings) {
  const [text, tone] = VERDICTS[verdict];
  document.title = `${name}: ${text.toLowerCase()}`;
  if (byId("verdict").textContent !== text) fill("verdict", pill(text, tone));
  const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", "", part) : part));
  const item = ({ severity, text, detail }) => html("li", severity, html("b", "", ...withCode(text)), " ", html("span", "faint", detail));
  fill("findings", ...findings.map(item));
}

function showTotals(job) {
  const tile = (label, value, note) => html("div", "", html("dt", "", label), html("dd", "", value), html("dd", "", note));
  const partitions = job.sources.flatMap((source) => source.partitions);
  const unreadBytes = sum(job.sources, ({ backlog }) => (backlog?.is_in_bytes ? backlog.left : 0));
  const [p50, p99] = job.history.at(-1)?.latency_ms ?? [];
  const keys = counted(sum(job.streams, (stream) => stream.keys), "key");
  const { checkpoint } = job;
  fill(
    "totals",
    tile("Input", `${count(sum(job.sources, (source) => source.records_per_second))}/s`, `${counted(sum(job.sources, (source) => source.records), "record")} read`),
    unreadBytes > 0 ? tile("Lag", bytes(unreadBytes), "of files unread") : tile("Lag", count(sum(partitions, (partition) => partition.lag)), "records unread"),
    tile("Latency, p99", p99 == null ? "–" : millis(p99), p50 == null ? "no recent step" : `p50 ${millis(p50)}`),
    job.resident_bytes == null ? tile("State", keys, "") : tile("Memory", bytes(job.resident_bytes), keys),
    checkpoint ? tile("Checkpoint", bytes(checkpoint.bytes), `${duration((job.now - checkpoint.time) / 1000)} ago`) : tile("Checkpoint", "Off", "a restart starts over"),
    tile("Dead letters", count(job.dead_letters), `${count(job.late)} late`),
  );
}

function showCharts(job) {
  const show = (id, options) => fill(id, ...chart({ width: byId(id).clientWidth, now: job.now, points: job.history, format: millis, ...options }));
  show("input-chart", { format: count, lines: [{ label: "latest", tone: "note", value: (point) => point.records_per_second }] });
  show("processing-chart", {
    lines: [{ label: "latest", tone: "good", value: (point) => point.processing_ms }],
    limit: { label: "batch interval", value: job.interval_ms },
  });
  const percentile = ([label, tone], index) => ({ label, tone, value: (point) => point.latency_ms?.[index] });
  show("latency-chart", { lines: [["p50", "note"], ["p99", "rare"], ["max", "warning"]].map(percentile) });
}

function standing(partition, source) {
  if (source.load.outage) return pill("down", "stall");
  if (partition.is_finished) return pill("finished", "good");
  if (partition.unreadable > 0) return pill("open transaction", "wait");
  if (partition.is_idle) return pill("idle", "note");
  if (partition.silent_seconds < 2) return pill("reading", "good");
  return pill(`silent ${duration(partition.silent_seconds)}`, partition.holds_back ? "wait" : "note");
}

function showPartitions(job) {
  const all = job.sources.flatMap((source) => source.partitions.map((partition) => [partition, source]));
  const isCut = all.length > MOST_PARTITIONS;
  if (isCut) all.sort(([a], [b]) => b.holds_back - a.holds_back || b.lag - a.lag);
  const row = ([partition, source]) => [
    job.sources.length > 1 ? `${source.name}: ${partition.name}` : partition.name,
    exact(partition.lag),
    exact(partition.offset),
    utc(partition.watermark),
    standing(partition, source),
  ];
  const rows = table(["Partition", "Lag", "Offset", "Watermark (UTC)", "Now"], all.slice(0, MOST_PARTITIONS).map(row));
  fill("partitions", rows, isCut ? nothing(`These are the ${MOST_PARTITIONS} furthest behind, of ${exact(all.length)}.`) : "");
}

function showState(job) {
  const row = (stream) => [stream.name, exact(stream.keys), job.checkpoint ? bytes(stream.stored_bytes) : "–"];
  const streams = job.streams.filter((stream) => !isPartOfSink(job, stream));
  fill("state", streams.length > 0 ? table(["Stream", "Keys", "In the checkpoint"], streams.map(row)) : nothing("The job keeps none."));
}

function showLatencies(job) {
  const row = ({ stage, count, p50, p99, max }) => [stage.replaceAll("_", " "), ...[p50, p99, max].map((ms) => (count > 0 ? millis(ms) : "–"))];
  fill("latencies", table(["Stage", "p50", "p99", "max"], job.latencies.map(row)));
}

function showRecords(job) {
  const article = (title, note, ...rest) => html("article", "", html("h3", "", `${title} `, html("small", "", note)), ...rest);
  const results = job.results.flatMap((result, sink) =>
    result ? [article(job.sinks[sink].name, `${duration((job.now - result.time) / 1000)} ago`, html("pre", "scrolls", result.text.trimEnd()))] : [],
  );
  fill("results", ...(results.length > 0 ? results : [nothing("None yet.")]));
  const letters = job.latest_dead_letters.map(({ source, position, reason, record }) => article(source, position, html("p", "", reason), html("pre", "", record)));
  fill("dead-letters", ...(letters.length > 0 ? letters : [nothing("None.")]));
}

function show(job) {
  fill("name", job.name);
  fill("about", `panewise ${job.version} · up ${duration(job.uptime_seconds)}`);
  showVerdict(job.name, job.verdict, job.findings);
  main.hidden = job.launch != null;
  if (main.hidden) return;
  drawGraph(byId("graph"), job);
  for (const part of [showTotals, showCharts, showPartitions, showState, showLatencies, showRecords]) part(job);
}

async function ask() {
  const response = await fetch("status.json", { signal: AbortSignal.timeout(PATIENCE_MS) });
  return response.json();
}

async function update() {
  const job = await ask().catch(() => null);
  main.classList.toggle("stale", job == null);
  if (job) return show(job);
  const finding = { severity: "stall", text: "The job does not answer.", detail: "It may have ended. This page keeps asking." };
  showVerdict(byId("name").textContent, "gone", [finding]);
}

async function keepUpdating() {
  try {
    if (!document.hidden) await update();
  } finally {
    setTimeout(keepUpdating, EVERY_MS);
  }
}

keepUpdating();
