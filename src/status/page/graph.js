// The job's graph: sources, streams and sinks in layers, with a line for each link.

import { count, counted, html, sum, svg } from "./text.js";

/** Typed jobs give each sink a stage of its own, which is drawn as part of the sink. */
export const isPartOfSink = (job, stream) => job.sinks.some((sink) => stream.name === `${sink.name}.rows` && job.streams[sink.stream] === stream);

function box(name, rate, about, load) {
  const top = html("div", "top", html("b", "", name), html("span", "rate", load?.outage ? "down" : rate));
  return html("div", load?.outage ? "node stall" : "node", top, html("small", "", about));
}

function nodesOf(job) {
  const sources = job.sources.map((source) => {
    const time = source.idle_seconds == null ? "arrival" : "event";
    const about = `${counted(source.partitions.length, "partition")}, by ${time} time`;
    const element = box(source.name, `${count(source.records_per_second)} records/s`, about, source.load);
    return { element, inputs: [], layer: 0, flows: source.records_per_second > 0 };
  });
  const streams = [];
  const inputsOf = (stream) => stream.inputs.map((input) => sources[input.source] ?? streams[input.stream]);
  for (const stream of job.streams) {
    const inputs = inputsOf(stream);
    const busy = Math.max(...stream.loads.map((stage) => sum(stage, (load) => load.share) / stage.length));
    const about = [stream.window, stream.keys > 0 && counted(stream.keys, "key")].filter(Boolean).join(", ");
    streams.push({
      element: box(stream.name, `${Math.round(busy * 100)}% busy`, about),
      inputs,
      layer: 1 + Math.max(...inputs.map((input) => input.layer)),
      flows: inputs.some((input) => input.flows),
    });
  }
  const shown = streams.filter((_, index) => !isPartOfSink(job, job.streams[index]));
  const layer = 1 + Math.max(0, ...shown.map((stream) => stream.layer));
  const sinks = job.sinks.filter((sink) => sink.stream != null).map((sink) => ({
    element: box(sink.name, `${count(sink.rows_per_second)} rows/s`, sink.destination ?? "the console", sink.load),
    inputs: shown.includes(streams[sink.stream]) ? [streams[sink.stream]] : streams[sink.stream].inputs,
    layer,
    flows: sink.rows_per_second > 0,
  }));
  // The loaders of tables are sources too, but no stage reads them.
  const isRead = (source) => streams.some((stream) => stream.inputs.includes(source));
  return [...sources.filter(isRead), ...shown, ...sinks];
}

/** Sorts nodes into layers. A link that skips a layer gets a place in it, so that it crosses no box. */
function layersOf(nodes) {
  const layers = [];
  const place = (node) => (layers[node.layer] ??= []).push(node) && node;
  for (const node of nodes) {
    const bridge = (input) => {
      if (input.layer + 1 === node.layer) return input;
      const waypoint = { element: html("div", "waypoint"), isWaypoint: true, inputs: [input], layer: input.layer + 1, flows: node.flows };
      return bridge(place(waypoint));
    };
    node.inputs = node.inputs.map(bridge);
    place(node);
  }
  // Fewer links cross if each node is near its inputs.
  const pull = (node) => sum(node.inputs, (input) => layers[input.layer].indexOf(input)) / node.inputs.length;
  for (const layer of layers.slice(1)) layer.sort((a, b) => pull(a) - pull(b));
  return layers;
}

/** Layers run left to right, or top to bottom on a narrow screen. */
function link(from, to, isWide) {
  const at = ({ element }, along) => {
    const [across, down] = isWide ? [along, 0.5] : [0.5, along];
    return [element.offsetLeft + element.offsetWidth * across, element.offsetTop + element.offsetHeight * down];
  };
  const [[x1, y1], [x2, y2]] = [at(from, 1), at(to, 0)];
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
  const curve = isWide ? `${x} ${y1} ${x} ${y2}` : `${x1} ${y} ${x2} ${y}`;
  const arrow = isWide ? "m-6 -4l6 4l-6 4" : "m-4 -6l4 6l4 -6";
  const end = to.isWaypoint ? `L${at(to, 1).join(" ")}` : arrow;
  return svg("path", { class: to.flows ? "flowing" : "", d: `M${x1} ${y1}C${curve} ${x2} ${y2}${end}` });
}

export function drawGraph(container, job) {
  const layers = layersOf(nodesOf(job));
  const boxes = html("div", "layers", ...layers.map((layer) => html("div", "layer", ...layer.map((node) => node.element))));
  const { scrollLeft } = container;
  container.replaceChildren(boxes);
  // Only now do the boxes have places.
  const isWide = getComputedStyle(boxes).flexDirection === "row";
  const links = layers.flat().flatMap((node) => node.inputs.map((input) => link(input, node, isWide)));
  container.prepend(svg("svg", { "aria-hidden": true }, ...links));
  container.scrollLeft = scrollLeft;
}
