// The timeline's card: what is in view, and how the pointer and the keys change that.

const TALLEST_VIEW = 24 * 22;
const SHORTEST_VIEW_NS = 20;
const WORK_TITLES = {compute: 'kernel', nccl: 'NCCL', copy: 'copy', wait: 'waiting', host: 'host work', call: 'host time that leads to a call'};

// The share of the streams at work over the run, against the busiest moment.
function measureActivity(model) {
  const bins = new Float64Array(400);
  const width = model.end / bins.length;
  for (const bar of model.tracks.flatMap((track) => (track.host ? [] : track.bars))) {
    for (let bin = Math.floor(bar.start / width); bar.work !== 'wait' && bin * width < bar.end && bin < bins.length; bin++) {
      bins[bin] += (Math.min(bar.end, (bin + 1) * width) - Math.max(bar.start, bin * width)) * bar.busy / (bar.end - bar.start || 1);
    }
  }
  const most = Math.max(...bins, 1e-9);
  return bins.map((busy) => busy / most);
}

// Host threads would double the height, so they begin hidden unless they have something to tell.
function hostMatters(model) {
  const bars = model.tracks.flatMap((track) => (track.host ? track.bars : []));
  const critical = total(bars.map((bar) => (bar.critical && bar.work !== 'wait' ? bar.busy : 0)));
  return model.tracks.length <= 8 || model.tracks.every((track) => track.host) || critical > model.end / 4;
}

class TimelineView {
  constructor(data, title, findings) {
    const model = readTimeline(data);
    Object.assign(this, {model, findings, from: 0, to: model.end, chosen: -1, marks: [], activity: measureActivity(model),
      showsHost: hostMatters(model), showsWaits: true, showsCritical: true, onChoice: () => {}});
    this.overview = html('canvas', {class: 'overview'});
    this.head = html('canvas');
    this.canvas = html('canvas', {tabindex: 0, role: 'img', 'aria-label': 'The ops of each GPU and stream over time'});
    this.spacer = html('div');
    this.scroller = html('div', {class: 'tracks', onscroll: () => this.repaint()}, this.canvas, this.spacer);
    this.key = html('div');
    this.hint = note('');
    this.node = card(title, this.controls(), this.overview, this.head, this.scroller, this.key, this.hint, model.notes.length > 0 && note(model.notes.join(' ')));
    this.node.id = 'timeline';
    this.listen();
    this.layOut();
  }

  controls() {
    const flag = (text, key) => toggle(text, this[key], (on) => {
      this[key] = on;
      this.layOut();
    });
    const steps = this.model.pairs.filter((pair) => pair.length).length > 1 &&
      [button('Previous finding', () => this.step(-1), 'P'), button('Next finding', () => this.step(1), 'N')];
    return [steps, flag('waits', 'showsWaits'), flag('critical path', 'showsCritical'), flag('host threads', 'showsHost'),
      button('−', () => this.zoom(2), 'Zoom out'), button('+', () => this.zoom(0.5), 'Zoom in'),
      button('Whole run', () => this.show(0, this.model.end))];
  }

  legend() {
    const works = new Set(this.tracks.flatMap((track) => track.bars.map((bar) => (bar.stuck ? 'stuck' : bar.work))));
    return legend([
      ...Object.entries(WORK_TITLES).map(([work, text]) => works.has(work) && [text, colour(work)]),
      works.has('nccl') && ['pale: waiting for partners, or merged', `color-mix(in srgb, ${colour('nccl')} 35%, transparent)`],
      works.has('stuck') && ['never ends', colour('bad')],
      ['critical path', colour('critical'), true],
      this.model.pairs.length && ['finding: from the end of the earlier op to the start of the later', colour('bad'), true],
    ]);
  }

  layOut() {
    const needed = new Set(this.model.pairs.flat().map((bar) => bar.track));
    this.tracks = this.model.tracks.filter((track) => this.showsHost || !track.host || needed.has(track));
    this.tops = new Map(this.tracks.map((track, index) => [track, index * TRACK_HEIGHT]));
    this.height = Math.min(this.tracks.length * TRACK_HEIGHT, TALLEST_VIEW);
    this.scroller.style.height = `${this.height + 2}px`;
    this.canvas.style.height = `${this.height}px`;
    this.spacer.style.height = `${this.tracks.length * TRACK_HEIGHT - this.height}px`;
    this.key.replaceChildren(this.legend());
    this.hovered = null;
    this.repaint();
  }

  topOf(track) {
    return this.tops.get(track) - this.scrolled;
  }

  repaint() {
    this.frame ??= requestAnimationFrame(() => this.paint());
  }

  paint() {
    this.frame = null;
    this.scrolled = Math.round(this.scroller.scrollTop);
    const width = Math.max(this.canvas.clientWidth, GUTTER + 1);
    paintOverview(new Painter(this.overview, width, OVERVIEW_HEIGHT, 0, this.model.end), this);
    paintHead(new Painter(this.head, width, LOADS_TOP + this.model.loads.length * LOAD_HEIGHT + AXIS_HEIGHT, this.from, this.to), this);
    const crowded = paintTracks(new Painter(this.canvas, width, this.height, this.from, this.to), this);
    this.hint.textContent = `${showNanos(this.to - this.from)} in view. ${crowded ? 'Zoom in to see arrows for the waits. ' : ''}` +
      'Drag to move; zoom with Ctrl and the wheel, a double click, or W and S.';
  }

  show(from, to) {
    const length = clamp(to - from, Math.min(SHORTEST_VIEW_NS, this.model.end), this.model.end);
    this.from = clamp((from + to - length) / 2, 0, this.model.end - length);
    this.to = this.from + length;
    this.repaint();
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    this.show(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  // By a share of the view.
  pan(share) {
    const shift = share * (this.to - this.from);
    this.show(this.from + shift, this.to + shift);
  }

  frameBars(bars, margin) {
    const [from, to] = [Math.min(...bars.map((bar) => bar.start)), Math.max(...bars.map((bar) => bar.end))];
    const room = Math.max(to - from, 1000) * margin;
    this.show(from - room, to + room);
  }

  choose(index, andFrame) {
    const pair = this.model.pairs[index];
    this.chosen = index;
    if (andFrame && pair.length) {
      const tops = pair.map((bar) => this.tops.get(bar.track));
      const middle = Math.abs(tops[0] - tops.at(-1)) < this.height - TRACK_HEIGHT ? (tops[0] + tops.at(-1)) / 2 : tops.at(-1);
      this.scroller.scrollTop = Math.round((middle - this.height / 2) / TRACK_HEIGHT) * TRACK_HEIGHT;
      this.frameBars(pair, 0.6);
    }
    this.onChoice(index);
    this.repaint();
  }

  // To the next or the previous finding that is drawn, and around at the ends.
  step(direction) {
    const drawn = [...this.model.pairs.keys()].filter((index) => this.model.pairs[index].length);
    const next = direction > 0 ? drawn.find((index) => index > this.chosen) ?? drawn[0] : drawn.findLast((index) => index < this.chosen) ?? drawn.at(-1);
    if (drawn.length) this.choose(next, true);
  }

  shareAt(event) {
    return (event.offsetX - GUTTER) / (this.canvas.clientWidth - GUTTER);
  }

  timeAt(event) {
    return this.from + this.shareAt(event) * (this.to - this.from);
  }

  markAt(event) {
    return this.marks.findLast(({x, y}) => Math.hypot(x - event.offsetX, y - event.offsetY) <= 9);
  }

  // A bar too thin to point at is found from a few pixels away.
  barAt(event, bars) {
    const time = this.timeAt(event);
    const distance = (bar) => Math.max(bar.start - time, time - bar.end, 0);
    const next = firstEndingFrom(bars, time);
    const [nearest] = bars.slice(Math.max(next - 1, 0), next + 1).sort((a, b) => distance(a) - distance(b));
    const reach = 3 * (this.to - this.from) / (this.canvas.clientWidth - GUTTER);
    return event.offsetX >= GUTTER && nearest && distance(nearest) <= reach ? nearest : null;
  }

  point(event) {
    const mark = this.markAt(event);
    const bar = mark ? null : this.barAt(event, this.tracks[Math.floor((event.offsetY + this.scrolled) / TRACK_HEIGHT)]?.bars ?? []);
    showTip(event, mark ? findingSummary(this.findings[mark.index]) : bar && describeBar(bar));
    if (bar !== this.hovered) this.repaint();
    this.hovered = bar;
  }

  pointAtHead(event) {
    if (event.offsetY < LOADS_TOP) {
      const bar = this.barAt(event, this.model.path);
      showTip(event, bar && describeBar(bar.whole));
      return;
    }
    const load = this.model.loads[Math.floor((event.offsetY - LOADS_TOP) / LOAD_HEIGHT)];
    const time = this.timeAt(event);
    const step = load?.steps[firstEndingFrom(load.steps, time)];
    showTip(event, load && event.offsetX >= GUTTER && [`${LINK_TITLES[load.kind]}: ${showShare(step?.start <= time ? step.share : 0)}`,
      `of the capacity of the links that the run uses, at ${showNanos(time, 5)}`]);
  }

  turnWheel(event) {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 120), this.timeAt(event));
    else if (sideways) this.pan((event.deltaX || event.deltaY) / this.canvas.clientWidth);
    else return;
    event.preventDefault();
  }

  pressKey(event) {
    const actions = [[['w', '+', '='], () => this.zoom(0.7)], [['s', '-'], () => this.zoom(1 / 0.7)],
      [['a', 'arrowleft'], () => this.pan(-0.15)], [['d', 'arrowright'], () => this.pan(0.15)],
      [['n'], () => this.step(1)], [['p'], () => this.step(-1)], [['0'], () => this.show(0, this.model.end)]];
    const action = actions.find(([keys]) => keys.includes(event.key.toLowerCase()));
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches('select')) return;
    event.preventDefault();
    action[1]();
  }

  listen() {
    const {canvas, overview, head} = this;
    let grabbed = null; // the time under the pointer while it drags
    const centre = (event) => this.pan((this.shareAt(event) * this.model.end - this.from) / (this.to - this.from) - 0.5);
    fill(canvas, {
      onpointerdown: (event) => {
        canvas.setPointerCapture(event.pointerId);
        grabbed = this.timeAt(event);
        showTip(event, null);
      },
      onlostpointercapture: () => (grabbed = null),
      onpointermove: (event) => (grabbed === null ? this.point(event) : this.pan((grabbed - this.timeAt(event)) / (this.to - this.from))),
      onpointerleave: (event) => {
        showTip(event, (this.hovered = null));
        this.repaint();
      },
      onclick: (event) => this.markAt(event) && this.choose(this.markAt(event).index, false),
      ondblclick: (event) => this.zoom(0.25, this.timeAt(event)),
    }, []);
    fill(overview, {
      onpointerdown: (event) => {
        overview.setPointerCapture(event.pointerId);
        centre(event);
      },
      onpointermove: (event) => event.buttons && centre(event),
    }, []);
    fill(head, {onpointermove: (event) => this.pointAtHead(event), onpointerleave: (event) => showTip(event, null)}, []);
    for (const target of [canvas, head]) target.addEventListener('wheel', (event) => this.turnWheel(event), {passive: false});
    addEventListener('keydown', (event) => this.pressKey(event));
    addEventListener('themechange', () => this.repaint());
    new ResizeObserver(() => this.repaint()).observe(this.scroller);
  }
}
