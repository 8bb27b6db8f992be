// Paints a timeline. Only what is in view is touched, and at most one bar for each pixel of a track.

const GUTTER = 172;
const TRACK_HEIGHT = 22;
const LOAD_HEIGHT = 22;
const AXIS_HEIGHT = 20;
const OVERVIEW_HEIGHT = 26;
const PATH_TOP = 4;
const LOADS_TOP = PATH_TOP + TRACK_HEIGHT + 2;
const MOST_ARROWS = 160;

// A canvas at the screen's density, with the theme's colours and the view's scale.
class Painter {
  constructor(canvas, width, height, from, to) {
    canvas.style.height = `${height}px`;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    Object.assign(this, {width, height, from, to, style: getComputedStyle(canvas), colours: new Map(), pen: canvas.getContext('2d')});
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${this.style.fontFamily}`;
    this.pen.textBaseline = 'middle';
  }

  // Far out of view it saturates, since a canvas drops lines with huge coordinates.
  x(time) {
    return clamp(GUTTER + (time - this.from) / (this.to - this.from) * (this.width - GUTTER), -1e5, 1e5);
  }

  use(name, alpha = 1) {
    if (!this.colours.has(name)) this.colours.set(name, this.style.getPropertyValue(`--${name}`));
    this.pen.fillStyle = this.pen.strokeStyle = this.colours.get(name);
    this.pen.globalAlpha = alpha;
    return this.pen;
  }

  box(name, x, y, width, height, alpha) {
    this.use(name, alpha).fillRect(x, y, width, height);
  }

  text(name, text, x, y, room = Infinity) {
    const pen = this.use(name);
    const width = pen.measureText(text).width;
    const letters = Math.floor(text.length * room / width) - 1;
    if (width <= room || letters > 2) pen.fillText(width <= room ? text : shorten(text, letters), x, y);
  }

  clipToPlot() {
    this.pen.beginPath();
    this.pen.rect(GUTTER, 0, this.width - GUTTER, this.height);
    this.pen.clip();
  }

  ticks() {
    const step = Math.max(niceStep((this.to - this.from) * 110 / Math.max(this.width - GUTTER, 110)), 1);
    const ticks = [];
    for (let time = Math.ceil(this.from / step) * step; time <= this.to; time += step) {
      ticks.push({x: Math.round(this.x(time)), text: showNanos(time, clamp(Math.ceil(Math.log10(time / step + 1)) + 1, 3, 15))});
    }
    return ticks;
  }

  arrow(name, alpha, width, [x0, y0], [x1, y1]) {
    const pen = this.use(name, alpha);
    const angle = Math.atan2(y1 - y0, x1 - x0);
    const head = 4 + 2 * Math.min(width, 3);
    const back = (turn) => [x1 - head * Math.cos(angle + turn), y1 - head * Math.sin(angle + turn)];
    pen.lineWidth = width;
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(...back(0));
    pen.stroke();
    pen.beginPath();
    [[x1, y1], back(0.42), back(-0.42)].forEach((point) => pen.lineTo(...point));
    pen.fill();
  }
}

// The whole run: how many streams are at work, the findings, and the part in view.
function paintOverview(painter, view) {
  const {activity, model} = view;
  const step = (painter.width - GUTTER) / activity.length;
  painter.text('soft', 'whole run', 6, OVERVIEW_HEIGHT / 2);
  painter.box('band', GUTTER, 0, painter.width - GUTTER, OVERVIEW_HEIGHT);
  const edge = (bin) => Math.round(GUTTER + bin * step);
  activity.forEach((share, bin) =>
    painter.box('compute', edge(bin), OVERVIEW_HEIGHT, edge(bin + 1) - edge(bin), -share * (OVERVIEW_HEIGHT - 6), 0.3));
  for (const pair of model.pairs) if (pair.length) painter.box('bad', painter.x(pair.at(-1).start) - 1, 0, 2, 7);
  const [left, width] = [painter.x(view.from), Math.max(painter.x(view.to) - painter.x(view.from), 3)];
  painter.box('ink', left, 0, width, OVERVIEW_HEIGHT, 0.06);
  painter.use('soft').strokeRect(left + 0.5, 0.5, width - 1, OVERVIEW_HEIGHT - 1);
}

function paintLoad(painter, load, top) {
  const room = LOAD_HEIGHT - 4;
  const peaks = new Float32Array(Math.ceil(painter.width));
  for (let i = firstEndingFrom(load.steps, painter.from); i < load.steps.length && load.steps[i].start <= painter.to; i++) {
    const {start, end, share} = load.steps[i];
    for (let x = Math.max(Math.floor(painter.x(start)), GUTTER); x < Math.min(painter.x(end), painter.width); x++) {
      peaks[x] = Math.max(peaks[x], Math.min(share, 1));
    }
  }
  painter.text('soft', `${LINK_TITLES[load.kind]} load`, 6, top + room / 2);
  painter.box('band', GUTTER, top, painter.width - GUTTER, room);
  peaks.forEach((share, x) => share && painter.box('nccl', x, top + room, 1, -Math.max(share * room, 1), 0.55));
}

// The critical path in one row, whichever tracks it runs through.
function paintPath(painter, view) {
  painter.text('soft', 'critical path', 6, PATH_TOP + TRACK_HEIGHT / 2);
  painter.box('band', GUTTER, PATH_TOP + 2, painter.width - GUTTER, TRACK_HEIGHT - 4);
  paintBars(painter, view.model.path, PATH_TOP, false, () => {});
}

function paintHead(painter, view) {
  paintPath(painter, view);
  view.model.loads.forEach((load, index) => paintLoad(painter, load, LOADS_TOP + index * LOAD_HEIGHT));
  for (const tick of painter.ticks()) {
    painter.box('line', tick.x, painter.height - 14, 1, 14);
    if (tick.x + 8 + painter.pen.measureText(tick.text).width < painter.width) painter.text('soft', tick.text, tick.x + 4, painter.height - 8);
  }
}

// The stretch in which an NCCL op only waits for its partners is paler, and so is a merged bar with gaps or waits in it.
function paintBar(painter, bar, left, right, top, marksCritical) {
  const width = right - left - (right - left > 3 ? 1 : 0);
  const quiet = bar.work === 'wait';
  const [y, height] = quiet ? [top + 7, TRACK_HEIGHT - 14] : [top + 2, TRACK_HEIGHT - 4];
  const met = bar.work === 'nccl' && bar.arrow ? clamp(painter.x(bar.arrow.arrives) - left, 0, width) : 0;
  const paint = bar.stuck ? 'bad' : bar.work;
  const fullness = bar.count > 1 ? 0.3 + 0.6 * bar.busy / (bar.end - bar.start || 1) : 1;
  if (met) painter.box(paint, left, y, met, height, 0.35);
  painter.box(paint, left + met, y, width - met, height, bar.stuck ? 0.7 : fullness);
  if (bar.critical && marksCritical) painter.box('critical', left, top + TRACK_HEIGHT - 5, right - left, 3);
  if (!quiet && width > 30) {
    const [label, pale] = [bar.count > 1 ? `${showCount(bar.count)} ops` : barTitle(bar), met > width / 2];
    painter.text(pale || fullness < 0.6 || bar.work === 'call' ? 'ink' : 'on-bar', label, left + (pale ? 0 : met) + 4, top + TRACK_HEIGHT / 2 - 0.5, (pale ? met : width - met) - 7);
  }
}

// Within a pixel, work shows over waiting, and critical work over both. `visit` gets every bar in view.
function paintBars(painter, bars, top, marksCritical, visit) {
  const painted = [-Infinity, -Infinity, -Infinity];
  for (let i = firstEndingFrom(bars, painter.from); i < bars.length && bars[i].start <= painter.to; i++) {
    const bar = bars[i];
    const left = Math.max(Math.round(painter.x(bar.start)), GUTTER);
    const right = clamp(Math.round(painter.x(bar.end)), left + 1, painter.width + 1);
    const layer = bar.critical ? 2 : Number(bar.work !== 'wait');
    visit(bar);
    if (right <= painted[layer]) continue;
    paintBar(painter, bar, left, right, top, marksCritical);
    painted.fill(right, 0, layer + 1);
  }
}

function paintLabels(painter, view, inView) {
  let band = false;
  view.tracks.forEach((track, index) => {
    const before = view.tracks[index - 1];
    const first = before?.gpu !== track.gpu;
    if (first) band = !band;
    if (!inView(track)) return;
    const top = view.topOf(track);
    if (!band) painter.box('band', 0, top, painter.width, TRACK_HEIGHT);
    if (first) painter.text('ink', `GPU ${track.gpu}`, 6, top + TRACK_HEIGHT / 2, 68);
    if (!track.row) painter.text('soft', track.host ? `host ${track.name}` : track.name, 76, top + TRACK_HEIGHT / 2, GUTTER - 80);
  });
}

function paintArrow(painter, view, bar, name, alpha, width) {
  const {from, leaves, arrives} = bar.arrow;
  const middle = (track) => view.topOf(track) + TRACK_HEIGHT / 2;
  painter.arrow(name, alpha, width, [painter.x(leaves), middle(from)], [painter.x(arrives), middle(bar.track)]);
}

function outline(painter, view, bar, name, width) {
  const pen = painter.use(name);
  const left = Math.max(painter.x(bar.start), GUTTER - 4);
  pen.lineWidth = width;
  pen.strokeRect(left, view.topOf(bar.track) + 1.5, Math.max(painter.x(bar.end) - left, 2), TRACK_HEIGHT - 3);
}

// A dashed line from the end of the op that should come first to the start of the other. It points back in time
// where they overlap or have swapped.
function paintFinding(painter, view, index) {
  const pair = view.model.pairs[index].filter((bar) => view.tops.has(bar.track));
  const chosen = index === view.chosen;
  if (!pair.length) return;
  pair.forEach((bar) => (chosen || pair.length === 1) && outline(painter, view, bar, 'bad', 2.5));
  const ends = pair.map((bar, second) =>
    [painter.x(second || pair.length === 1 ? bar.start : bar.end), view.topOf(bar.track) + TRACK_HEIGHT / 2]);
  if (ends.length === 2) {
    if (chosen) painter.arrow('card', 0.85, 4, ...ends); // so that it stands out from the bars that it crosses
    painter.pen.setLineDash([5, 3]);
    painter.arrow('bad', chosen ? 1 : 0.55, chosen ? 2 : 1.2, ...ends);
    painter.pen.setLineDash([]);
  }
  const along = 0.3 + 0.2 * (index % 3); // so that the numbers of parallel lines stand apart
  const [x, y] = [0, 1].map((axis) => ends[0][axis] + (ends.at(-1)[axis] - ends[0][axis]) * along);
  const pen = painter.use('bad');
  pen.beginPath();
  pen.arc(x, y, index < 99 ? 8 : 11, 0, 2 * Math.PI);
  pen.fill();
  painter.text('on-bar', `${index + 1}`, x - pen.measureText(`${index + 1}`).width / 2, y + 0.5);
  view.marks.push({x, y, index});
}

// Returns whether there were too many waits to draw.
function paintTracks(painter, view) {
  const inView = (track) => view.topOf(track) > -TRACK_HEIGHT && view.topOf(track) < painter.height;
  const arrows = [];
  paintLabels(painter, view, inView);
  painter.clipToPlot();
  for (const tick of painter.ticks()) painter.box('line', tick.x, 0, 1, painter.height, 0.6);
  const noteArrow = (bar) => bar.arrow && view.tops.has(bar.arrow.from) && (bar.arrow.arrives > bar.start || bar.critical) && arrows.push(bar);
  for (const track of view.tracks.filter(inView)) paintBars(painter, track.bars, view.topOf(track), view.showsCritical, noteArrow);
  const critical = arrows.filter((bar) => bar.critical && view.showsCritical);
  const crowded = view.showsWaits && arrows.length > MOST_ARROWS;
  if (view.showsWaits && !crowded) arrows.forEach((bar) => paintArrow(painter, view, bar, 'ink', 0.55, 1));
  if (critical.length <= MOST_ARROWS / 4) critical.forEach((bar) => paintArrow(painter, view, bar, 'critical', 1, 1.5));
  view.marks = [];
  view.model.pairs.forEach((_, index) => index !== view.chosen && paintFinding(painter, view, index));
  if (view.chosen >= 0) paintFinding(painter, view, view.chosen);
  if (view.hovered) outline(painter, view, view.hovered, 'ink', 1.5);
  if (view.hovered?.arrow && view.tops.has(view.hovered.arrow.from)) paintArrow(painter, view, view.hovered, 'ink', 1, 1.3);
  return crowded;
}
