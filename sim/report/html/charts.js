// Charts, as SVG that scales with its card.

const CHART = {width: 560, height: 230, left: 62, right: 14, top: 10, bottom: 36};
const chartRight = CHART.width - CHART.right;
const chartBottom = CHART.height - CHART.bottom;

// A vertical scale from 0 to a round number at or above `most`, with its grid.
function verticalScale(most, show, unit = 1) {
  const step = unit * niceStep((most || 1) / unit / 5);
  const steps = Math.max(Math.ceil(most / step - 1e-9), 1);
  const y = (value) => chartBottom - value / (steps * step) * (chartBottom - CHART.top);
  const grid = Array.from({length: steps + 1}, (_, index) => [
    svg('line', {x1: CHART.left, x2: chartRight, y1: y(index * step), y2: y(index * step), class: 'grid'}),
    svg('text', {x: CHART.left - 6, y: y(index * step) + 4, 'text-anchor': 'end'}, show(index * step))]);
  return {y, grid};
}

// Labels the ticks, each an `x` and a `text`, that have room.
function horizontalLabels(ticks, title) {
  let free = 0;
  const labels = [...ticks].sort((a, b) => a.x - b.x).map(({x, text}) => {
    const half = 3.4 * text.length;
    if (x - half < free) return null;
    free = x + half + 8;
    return svg('text', {x: Math.min(x, CHART.width - half), y: chartBottom + 15, 'text-anchor': 'middle'}, text);
  });
  return [labels, svg('text', {x: (CHART.left + chartRight) / 2, y: CHART.height - 3, 'text-anchor': 'middle'}, title)];
}

// Each of `stacks` has a `label`, a `tip` and `parts`, which are pairs of a height and a colour.
function columnChart(label, stacks, show, title) {
  const {y, grid} = verticalScale(Math.max(...stacks.map(({parts}) => total(parts.map(([height]) => height)))), show);
  const room = (chartRight - CHART.left) / stacks.length;
  const width = Math.min(room * (room > 6 ? 0.8 : 1), 56);
  const middle = (index) => CHART.left + (index + 0.5) * room;
  const drawn = stacks.map(({parts, tip}, index) => {
    let sum = 0;
    return svg('g', {tip, 'shape-rendering': 'crispEdges'}, parts.map(([height, paint]) =>
      svg('rect', {x: middle(index) - width / 2, y: y(sum += height), width, height: Math.max(y(0) - y(height), 0), fill: paint})));
  });
  const every = 2 ** Math.max(Math.ceil(Math.log2((7 * stacks.at(-1).label.length + 16) / room)), 0);
  const ticks = stacks.map((stack, index) => ({x: middle(index), text: stack.label})).filter((_, index) => index % every === 0);
  return picture(CHART.width, CHART.height, label, grid, drawn, horizontalLabels(ticks, title));
}

// Places an axis's values: by logarithm where they span a wide range, and evenly where they are no numbers.
function horizontalScale({values, numbers}) {
  const places = numbers ?? values.map((_, index) => index);
  const [least, most] = [Math.min(...places), Math.max(...places)];
  const sorted = [...places].sort((a, b) => a - b);
  const even = sorted.length > 2 && sorted[1] - least > 0.5 * (most - sorted.at(-2));
  const warp = numbers && least > 0 && most >= 4 * least && !even ? Math.log : (value) => value;
  const margin = numbers ? 16 : (chartRight - CHART.left) / values.length / 2;
  const x = (value) =>
    CHART.left + margin + (most > least ? (warp(value) - warp(least)) / (warp(most) - warp(least)) : 0) * (chartRight - CHART.left - 2 * margin);
  return {x, places, ticks: places.map((place, index) => ({x: x(place), text: shorten(values[index], 20)}))};
}

// `lines` have a `paint` and `dots`: each an `x`, a `value` that may be undefined, a `tip`, and perhaps `wrong` or `hollow`.
// `shades` are pairs of x.
function lineChart({label, show, unit, least}, scale, title, lines, shades) {
  const {y, grid} = verticalScale(lines.flatMap((line) => line.dots).reduce((most, dot) => Math.max(most, dot.value ?? 0), least ?? 0), show, unit);
  const shaded = shades.map(([from, to]) => svg('rect', {
    x: from, width: to - from, y: CHART.top, height: chartBottom - CHART.top, class: 'wrong-region', fill: colour('bad'),
    opacity: 0.05 + 0.1 / lines.length}));
  const drawn = lines.map(({dots, paint}) => {
    const known = dots.filter((dot) => dot.value !== undefined);
    const radius = known.length > 60 ? 1.5 : 3.5;
    return [
      svg('polyline', {points: known.map((dot) => `${dot.x},${y(dot.value)}`).join(' '), fill: 'none', stroke: paint, 'stroke-width': 2}),
      known.map((dot) => svg('g', {tip: dot.tip, transform: `translate(${dot.x} ${y(dot.value)})`},
        svg('circle', {r: 8, fill: 'transparent'}),
        dot.wrong ? svg('path', {d: 'M-1 -1L1 1M-1 1L1 -1', transform: `scale(${radius * 1.1})`, stroke: colour('bad'), 'stroke-width': 0.6})
          : svg('circle', {r: radius, fill: dot.hollow ? colour('card') : paint, stroke: paint, 'stroke-width': 1.5}))),
    ];
  });
  return picture(CHART.width, CHART.height, label, shaded, grid, drawn, horizontalLabels(scale.ticks, title));
}
